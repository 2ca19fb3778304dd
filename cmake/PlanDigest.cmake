# A script: writes OUTPUT, a source file that names the contents of the files that the file LIST names below ROOT.
file(STRINGS ${LIST} sources)
foreach(source ${sources})
  file(SHA256 ${ROOT}/${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest "${hashes}")
string(SUBSTRING ${digest} 0 16 digest)
file(WRITE ${OUTPUT} "namespace tiercel::detail {\nconst char* plan_digest() { return \"${digest}\"; }\n}\n")
