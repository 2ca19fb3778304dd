# Only headers are needed to build: the driver and the libraries are loaded at run time.
option(TIERCEL_CUDA "Build the CUDA back end where its headers are found" ON)

set(TIERCEL_CUDA_INCLUDES "")
set(TIERCEL_WITH_CUDA ${TIERCEL_CUDA})
if(TIERCEL_CUDA)
  # Where there is no toolkit, NVIDIA's wheels have the headers.
  set(wheel_folders "")
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import glob, nvidia; print(*(f for p in nvidia.__path__ for f in glob.glob(p + '/*')), sep=';', end='')"
      OUTPUT_VARIABLE wheel_folders ERROR_QUIET)
  endif()
  foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h nvtx3/nvToolsExt.h)
    string(MAKE_C_IDENTIFIER "TIERCEL_FOLDER_OF_${header}" folder)
    find_path(${folder} ${header} HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATHS ${wheel_folders}
      PATH_SUFFIXES include NO_CMAKE_FIND_ROOT_PATH)
    if(${folder})
      list(APPEND TIERCEL_CUDA_INCLUDES ${${folder}})
    else()
      message(STATUS "${header} was not found")
      set(TIERCEL_WITH_CUDA OFF)
    endif()
  endforeach()
endif()
if(TIERCEL_CUDA AND NOT TIERCEL_WITH_CUDA AND "$ENV{TIERCEL_REQUIRE}" MATCHES "^(cuda|gpu)$")
  message(FATAL_ERROR "TIERCEL_REQUIRE is $ENV{TIERCEL_REQUIRE}, but CUDA's headers are missing; see docs/install.md")
elseif(NOT TIERCEL_WITH_CUDA)
  message(STATUS "Tiercel is built for the CPU alone")
endif()
