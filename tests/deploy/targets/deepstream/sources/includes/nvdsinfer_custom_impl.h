// A stand-in for DeepStream 9's header, with only the names that the parser uses.
#pragma once
#include <vector>

enum NvDsInferDataType { FLOAT = 0, INT32 = 3 };
struct NvDsInferLayerInfo { NvDsInferDataType dataType; const char* layerName; void* buffer; };
struct NvDsInferNetworkInfo {};
struct NvDsInferParseDetectionParams { unsigned numClassesConfigured; std::vector<float> perClassPreclusterThreshold; };
struct NvDsInferObjectDetectionInfo { unsigned classId; float left, top, width, height, detectionConfidence, rotation_angle; };
