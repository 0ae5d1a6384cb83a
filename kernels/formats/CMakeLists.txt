add_library(tensord_formats npy.cc safetensors.cc stored_tensor.cc)
target_link_libraries(tensord_formats PUBLIC tensord_core PRIVATE nlohmann_json::nlohmann_json)
