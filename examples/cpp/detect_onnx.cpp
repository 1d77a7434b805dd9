// detect_onnx model.onnx image.jpg [score threshold, if not the model's own]
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iostream>

#include "picture.h"

int main(int argc, char** argv) try {
    if (argc != 3 && argc != 4) throw std::runtime_error("usage: detect_onnx MODEL.onnx IMAGE [THRESHOLD]");
    Ort::Env env;
    env.DisableTelemetryEvents();  // ORT_DISABLE_TELEMETRY=1 in the environment stops even the first one
    Ort::Session session(env, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());
    Ort::AllocatorWithDefaultOptions allocator;
    const auto metadata = session.GetModelMetadata().LookupCustomMetadataMapAllocated("odtk", allocator);
    if (!metadata) throw std::runtime_error(std::string(argv[1]) + ": was not written by odtk export");
    const auto info = nlohmann::json::parse(metadata.get());

    const int height = info["size"][0], width = info["size"][1];
    Canvas canvas = prepare(argv[2], info["spec"]["input"], height, width);
    const int64_t shape[] = {1, height, width, 3};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto pixels = Ort::Value::CreateTensor(memory, canvas.pixels.data(), canvas.pixels.size(), shape, 4);

    const char *inputs[] = {"pixels"}, *outputs[] = {"boxes", "scores", "labels", "count", "overflow"};
    const auto found = session.Run(Ort::RunOptions(), inputs, &pixels, 1, outputs, 5);
    print_boxes(found[0].GetTensorData<float>(), found[1].GetTensorData<float>(), found[2].GetTensorData<int32_t>(),
                *found[3].GetTensorData<int32_t>(), *found[4].GetTensorData<int32_t>(), canvas.scale,
                argc == 4 ? std::stod(argv[3]) : double(info["spec"]["confident"]));
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
