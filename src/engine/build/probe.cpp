#include "engine/build/probe.h"

namespace tiercel::detail {

Array Probe::run(const Variant& variant, const std::shared_ptr<const Platform>& platform, std::span<const Dims> shapes,
                 const std::function<Array(std::size_t position)>& read_input) {
  Sizes sizes = variant.sizes_for(shapes);
  const std::lock_guard lock(mutex_);
  if (!runner_) {
    platform_ = platform;
    stream_ = platform->create_stream();
    inputs_.resize(shapes.size());
    faults_.emplace(platform->allocate_pinned(plan::FaultWord::kBytes));
    runner_.emplace(variant.program, *platform, &*faults_);
  }
  faults_->clear();
  const StreamHandle stream = stream_.handle;
  std::vector<const void*> addresses;
  for (GrowingBuffer& buffer : inputs_) {
    const Array values = read_input(addresses.size());
    void* address = buffer.fit(*platform, stream, values.bytes());
    platform->copy(address, values.data(), values.bytes(), stream);
    platform->finish(stream);
    addresses.push_back(address);
  }
  runner_->begin(addresses, sizes, stream);
  const ir::Type& type = variant.program.output(0);
  Array answer(type.dtype, evaluate(type.shape, sizes));
  void* const output = output_.fit(*platform, stream, answer.bytes());
  runner_->finish({&output, 1}, sizes, stream);
  platform->copy(answer.data(), output, answer.bytes(), stream);
  platform->finish(stream);
  // An overflow is left for the run itself to meet, which can repair it.
  if (const auto fault = faults_->read(); fault && fault->kind != ir::Fault::Kind::overflow) throw fault->error();
  return answer;
}

}  // namespace tiercel::detail
