// Hands the boxes of an odtk model to DeepStream 9's nvinfer. The graph has already decoded them and run NMS.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "nvdsinfer_custom_impl.h"

namespace {

constexpr float kRightAngle = 1.57079632679f;

template <typename T>
const T* find(const std::vector<NvDsInferLayerInfo>& layers, const char* name, NvDsInferDataType type) {
    for (const auto& layer : layers)
        if (!std::strcmp(layer.layerName, name) && layer.dataType == type) return static_cast<const T*>(layer.buffer);
    std::fprintf(stderr, "odtk: the model has no output '%s'; was it written by odtk export?\n", name);
    return nullptr;
}

bool parse(const std::vector<NvDsInferLayerInfo>& layers, const NvDsInferParseDetectionParams& params, bool heading,
           std::vector<NvDsInferObjectDetectionInfo>& objects) {
    const auto *boxes = find<float>(layers, "boxes", FLOAT), *scores = find<float>(layers, "scores", FLOAT);
    const auto *labels = find<int32_t>(layers, "labels", INT32), *count = find<int32_t>(layers, "count", INT32);
    const auto* overflow = find<int32_t>(layers, "overflow", INT32);
    if (!boxes || !scores || !labels || !count || !overflow) return false;
    if (*overflow) std::fprintf(stderr, "odtk: a frame filled the model's capacity; export with more --max-objects\n");

    const size_t classes = std::min<size_t>(params.numClassesConfigured, params.perClassPreclusterThreshold.size());
    for (int i = 0; i < *count; ++i) {
        const auto label = static_cast<unsigned>(labels[i]);
        if (label >= classes || scores[i] < params.perClassPreclusterThreshold[label]) continue;
        const float* box = boxes + 5 * i;
        float width = box[2], height = box[3], angle = box[4];
        // nvinfer shifts or crops a box that would cross the frame without its rotation, so use the smallest angle.
        // With a heading the angle points at the front, and must stay.
        if (!heading) {
            const long right_angles = std::lround(angle / kRightAngle);
            angle -= right_angles * kRightAngle;
            if (right_angles % 2) std::swap(width, height);
        }
        NvDsInferObjectDetectionInfo object{};
        object.classId = label;
        object.left = box[0] - width / 2;
        object.top = box[1] - height / 2;
        object.width = width;
        object.height = height;
        object.detectionConfidence = scores[i];
        object.rotation_angle = angle;  // radians, clockwise on screen, as ours. DeepStream 8 lacks this field.
        objects.push_back(object);
    }
    return true;
}

}  // namespace

extern "C" bool NvDsInferParseOdtk(const std::vector<NvDsInferLayerInfo>& layers, const NvDsInferNetworkInfo&,
                                   const NvDsInferParseDetectionParams& params,
                                   std::vector<NvDsInferObjectDetectionInfo>& objects) {
    return parse(layers, params, false, objects);
}

extern "C" bool NvDsInferParseOdtkHeading(const std::vector<NvDsInferLayerInfo>& layers, const NvDsInferNetworkInfo&,
                                          const NvDsInferParseDetectionParams& params,
                                          std::vector<NvDsInferObjectDetectionInfo>& objects) {
    return parse(layers, params, true, objects);
}
