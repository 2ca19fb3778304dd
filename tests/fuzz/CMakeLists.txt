# A project of its own, for Clang. The readers' sources are compiled here with the sanitizers, and the rest is linked from
# the ordinary build in TIERCEL_BUILD. `make fuzz` runs it.
cmake_minimum_required(VERSION 3.22)
project(tiercel_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(source ${PROJECT_SOURCE_DIR}/../../src)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION _GLIBCXX_ASSERTIONS)
include_directories(${source} ${source}/../include ${TIERCEL_BUILD}/src/engine)
file(GLOB archives ${TIERCEL_BUILD}/src/*/libtiercel_*.a)

function(tiercel_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp ${ARGN})
  # An archive's member may be a whole folder, which defines the readers again. The first definition wins.
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer,address,undefined LINKER:--allow-multiple-definition)
  target_link_libraries(${name}_fuzzer PRIVATE core -Wl,--start-group ${archives} -Wl,--end-group fmt hwy minizip z)
endfunction()

foreach(folder core ir onnx/file onnx/import onnx/lang onnx/ops)
  file(GLOB sources ${source}/${folder}/*.cpp)
  cmake_path(GET folder FILENAME name)
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

tiercel_fuzzer(onnx)
target_link_libraries(onnx_fuzzer PRIVATE ir file import lang ops)
tiercel_fuzzer(npy ${source}/cli/inputs/npy.cpp ${source}/cli/inputs/npz.cpp ${source}/device/tensor.cpp)

file(GLOB engine ${source}/engine/file/engine_file.cpp ${source}/engine/file/file_kind.cpp ${source}/engine/*/stored_*.cpp
  ${source}/engine/file/recipes/*.cpp)
if(EXISTS ${TIERCEL_BUILD}/src/cuda/libtiercel_cuda.a)
  list(APPEND engine ${source}/cuda/plan/archive.cpp)
  load_cache(${TIERCEL_BUILD} READ_WITH_PREFIX built_ TIERCEL_FOLDER_OF_cuda_h)
  include_directories(SYSTEM ${built_TIERCEL_FOLDER_OF_cuda_h})
endif()
tiercel_fuzzer(engine ${engine})
