# cmake -DROOT=dir -DHEADERS=a.h,b.h -DOUTPUT=file.cc -P EmbedHeaders.cmake
# Writes the definition of tensord::cuda::DeviceHeaders.
string(REPLACE "," ";" HEADERS "${HEADERS}")
foreach(header IN LISTS HEADERS)
  file(READ ${ROOT}/${header} text)
  string(APPEND entries "    {\"${header}\", R\"header(${text})header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/cuda/compiler.h\"
std::span<const tensord::cuda::Header> tensord::cuda::DeviceHeaders() {
  static constexpr Header kHeaders[] = {\n${entries}  };
  return kHeaders;
}
")
