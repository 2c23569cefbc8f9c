# Like the commands, these see only the public interface.
find_package(fmt CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(vapoursynth REQUIRED vapoursynth)
find_path(KILN_CUDA_INCLUDE_DIR nvrtc.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
add_compile_options(-O1)  # the pixels move in memcpy and in engines

file(GLOB sources CONFIGURE_DEPENDS frames/*.cpp)
add_library(kiln_frames STATIC ${sources})
target_include_directories(kiln_frames PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tools)
target_include_directories(kiln_frames SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
target_link_libraries(kiln_frames PUBLIC kiln::kiln fmt::fmt ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS vapoursynth/*.cpp)
add_library(kiln_vapoursynth MODULE ${sources})
target_include_directories(kiln_vapoursynth SYSTEM PRIVATE ${vapoursynth_INCLUDE_DIRS})
target_link_libraries(kiln_vapoursynth PRIVATE kiln_frames kiln_tools)

# What VapourSynth loads: one file for each namespace.
foreach(namespace kiln trt)
  add_library(kiln_vs_${namespace} MODULE vapoursynth/loader.c)
  target_compile_definitions(kiln_vs_${namespace} PRIVATE KILN_NAMESPACE="${namespace}" _GNU_SOURCE)
  target_link_libraries(kiln_vs_${namespace} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(kiln_vs_${namespace} kiln_vapoursynth)
endforeach()

# A program of its own, which `kiln video` starts, so that nothing else loads FFmpeg.
find_package(CLI11 CONFIG REQUIRED)
pkg_check_modules(ffmpeg REQUIRED IMPORTED_TARGET libavcodec libavformat libavutil libswscale)
file(GLOB sources CONFIGURE_DEPENDS video/*.cpp)
add_executable(kiln-video ${sources})
find_program(KILN_FFMPEG ffmpeg REQUIRED)
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${KILN_FFMPEG} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ffmpeg SYMBOLIC)  # it encodes with the one beside it
set_source_files_properties(video/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(kiln-video PRIVATE kiln_frames kiln_tools CLI11::CLI11 PkgConfig::ffmpeg)

add_custom_target(integrations)
add_dependencies(integrations kiln_vs_kiln kiln_vs_trt kiln-video)
