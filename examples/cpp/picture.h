// From a JPEG or PNG file to an odtk model's input, and from its outputs to text.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

struct Canvas {
    std::vector<uint8_t> pixels;  // height x width x RGB
    double scale;                 // its pixels for one of the image's
};

// Letterboxes an image: scales it for the model, and pads it right and below.
// `input` is that part of the model's metadata.
Canvas prepare(const std::string& path, const nlohmann::json& input, int height, int width);

// One line for each box whose score is over the threshold:
// class, score, cx, cy, w, h and theta, in the image's own pixels.
void print_boxes(const float* boxes, const float* scores, const int32_t* labels, int count, bool overflow, double scale,
                 double score_threshold);
