add_library(tensord_formats
  array_text.cc local_numbers.cc npy.cc npz.cc number_text.cc safetensors.cc stored_tensor.cc
  table.cc table_rows.cc tensor_file.cc)
target_link_libraries(tensord_formats PUBLIC tensord_core
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::libzip)
