# Writes OUTPUT, a source file with a stand-in for each function that the LIBRARIES export. None is ever called.
execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARIES} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T [A-Za-z0-9_]+" functions "${listing}")
string(JOIN "" functions ${functions})
string(REGEX REPLACE " T ([A-Za-z0-9_]+)" "extern \"C\" TIERCEL_API void \\1() { __builtin_trap(); }\n" source "${functions}")
file(WRITE ${OUTPUT} "// NOLINTBEGIN\n#include \"tiercel/export.h\"\n${source}// NOLINTEND\n")
