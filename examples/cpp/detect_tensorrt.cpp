// detect_tensorrt engine.plan image.jpg [score threshold, if not the model's own]
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

#include "picture.h"

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << message << '\n';
    }
};

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// A tensor on the GPU, bound to its name, and a copy here.
template <typename T>
struct Tensor {
    std::vector<T> host;
    void* device = nullptr;

    Tensor(nvinfer1::IExecutionContext& context, const char* name) {
        const auto shape = context.getTensorShape(name);
        size_t count = 1;
        for (int axis = 0; axis < shape.nbDims; ++axis) count *= shape.d[axis];
        host.resize(count);
        check(cudaMalloc(&device, count * sizeof(T)));
        context.setTensorAddress(name, device);
    }
    Tensor(const Tensor&) = delete;
    ~Tensor() { cudaFree(device); }

    const T* fetch() {
        check(cudaMemcpy(host.data(), device, host.size() * sizeof(T), cudaMemcpyDeviceToHost));
        return host.data();
    }
};

// The model's `input` and its threshold, `confident`. odtk keeps them in the name of an engine that it builds, and
// else in a file beside it.
nlohmann::json model_spec(const nvinfer1::ICudaEngine& engine, std::filesystem::path path) {
    const auto name = nlohmann::json::parse(engine.getName(), nullptr, /* allow_exceptions */ false);
    if (name.contains("input")) return name;
    std::ifstream beside(path.replace_extension(".odtk.json"));
    if (!beside) throw std::runtime_error(path.string() + ": missing; odtk export --to tensorrt writes it");
    return nlohmann::json::parse(beside)["spec"];
}

int main(int argc, char** argv) try {
    if (argc != 3 && argc != 4) throw std::runtime_error("usage: detect_tensorrt ENGINE.plan IMAGE [THRESHOLD]");
    std::ifstream file(argv[1], std::ios::binary);
    const std::vector<char> plan(std::istreambuf_iterator<char>(file), {});
    Logger logger;
    const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
    const std::unique_ptr<nvinfer1::ICudaEngine> engine(runtime ? runtime->deserializeCudaEngine(plan.data(), plan.size()) : nullptr);
    const std::unique_ptr<nvinfer1::IExecutionContext> context(engine ? engine->createExecutionContext() : nullptr);
    if (!context) throw std::runtime_error(std::string(argv[1]) + ": cannot be loaded here");

    // The image is the first of the smallest batch.
    const auto shape = engine->getProfileShape("pixels", 0, nvinfer1::OptProfileSelector::kMIN);
    const auto spec = model_spec(*engine, argv[1]);
    const Canvas canvas = prepare(argv[2], spec["input"], shape.d[1], shape.d[2]);
    context->setInputShape("pixels", shape);
    Tensor<uint8_t> pixels(*context, "pixels");
    Tensor<float> boxes(*context, "boxes"), scores(*context, "scores");
    Tensor<int32_t> labels(*context, "labels"), count(*context, "count"), overflow(*context, "overflow");

    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    check(cudaMemcpyAsync(pixels.device, canvas.pixels.data(), canvas.pixels.size(), cudaMemcpyHostToDevice, stream));
    if (!context->enqueueV3(stream)) throw std::runtime_error("the engine did not run");
    check(cudaStreamSynchronize(stream));
    check(cudaStreamDestroy(stream));
    print_boxes(boxes.fetch(), scores.fetch(), labels.fetch(), *count.fetch(), *overflow.fetch(), canvas.scale,
                argc == 4 ? std::stod(argv[3]) : spec.value("confident", 0.0));
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
