// caller LIBRARY FUNCTION THRESHOLD: loads a parser as nvinfer does, and calls it on the outputs saved in this folder.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "nvdsinfer_custom_impl.h"

using Parser = bool (*)(const std::vector<NvDsInferLayerInfo>&, const NvDsInferNetworkInfo&,
                        const NvDsInferParseDetectionParams&, std::vector<NvDsInferObjectDetectionInfo>&);

int main(int, char** argv) {
    std::vector<NvDsInferLayerInfo> layers{
        {INT32, "overflow"}, {FLOAT, "scores"}, {INT32, "count"}, {FLOAT, "boxes"}, {INT32, "labels"}};
    for (auto& layer : layers) std::fread(layer.buffer = std::malloc(1 << 20), 1, 1 << 20, std::fopen(layer.layerName, "rb"));
    const auto parse = reinterpret_cast<Parser>(dlsym(dlopen(argv[1], RTLD_NOW), argv[2]));
    std::vector<NvDsInferObjectDetectionInfo> objects;
    if (!parse(layers, {}, {2, std::vector<float>(2, std::atof(argv[3]))}, objects)) return 1;
    for (const auto& o : objects)
        std::printf("%u %f %f %f %f %f %f\n", o.classId, o.detectionConfidence, o.left, o.top, o.width, o.height, o.rotation_angle);
}
