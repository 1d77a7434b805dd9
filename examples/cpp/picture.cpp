#include "picture.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <stdexcept>

#include <jpeglib.h>
#include <png.h>

namespace {

struct Image {
    int height, width;
    std::vector<uint8_t> pixels;
};

Image read_image(const std::string& path) {
    std::ifstream stream(path, std::ios::binary);
    const std::vector<uint8_t> file(std::istreambuf_iterator<char>(stream), {});
    if (file.size() > 2 && file[0] == 0xff && file[1] == 0xd8) {
        jpeg_decompress_struct jpeg;
        jpeg_error_mgr errors;  // prints its reason and exits
        jpeg.err = jpeg_std_error(&errors);
        jpeg_create_decompress(&jpeg);
        jpeg_mem_src(&jpeg, file.data(), file.size());
        jpeg_read_header(&jpeg, TRUE);
        jpeg.out_color_space = JCS_RGB;
        jpeg_start_decompress(&jpeg);
        const size_t stride = size_t{3} * jpeg.output_width;
        Image image{int(jpeg.output_height), int(jpeg.output_width), std::vector<uint8_t>(stride * jpeg.output_height)};
        while (jpeg.output_scanline < jpeg.output_height) {
            uint8_t* row = &image.pixels[stride * jpeg.output_scanline];
            jpeg_read_scanlines(&jpeg, &row, 1);
        }
        jpeg_destroy_decompress(&jpeg);
        if (errors.num_warnings) throw std::runtime_error(path + ": the image is cut off or damaged");
        return image;
    }
    png_image png{};
    png.version = PNG_IMAGE_VERSION;
    if (png_image_begin_read_from_memory(&png, file.data(), file.size())) {
        png.format = PNG_FORMAT_RGB;
        Image image{int(png.height), int(png.width), std::vector<uint8_t>(size_t{3} * png.height * png.width)};
        if (png_image_finish_read(&png, nullptr, image.pixels.data(), 0, nullptr)) return image;
    }
    throw std::runtime_error(path + ": missing, damaged, or neither JPEG nor PNG");
}

// For each new row or column, the old ones that it averages, with their weights. This is OpenCV's INTER_AREA below a
// scale of 0.75 and its INTER_LINEAR above, as odtk uses them: both weigh by the overlap with a window.
std::vector<std::vector<std::pair<int, float>>> resampling_weights(int side, double scale) {
    std::vector<std::vector<std::pair<int, float>>> all(std::max(std::lrint(side * scale), 1L));
    const double half = scale < 0.75 ? 0.5 / scale : 0.5;
    for (size_t i = 0; i < all.size(); ++i) {
        const double centre = (i + 0.5) / scale;
        const double from = std::clamp(centre - half, 0.0, side - 1e-3), to = std::min<double>(centre + half, side);
        for (int j = int(from); j < to; ++j)
            all[i].emplace_back(j, (std::min<double>(j + 1, to) - std::max<double>(j, from)) / (to - from));
    }
    return all;
}

// The model's input pixels for one pixel of an image. An image unlike the training images in size is taken for a photo
// at another resolution, and resized to fit. odtk itself also tries it as a larger scene, in tiles.
double choose_scale(const nlohmann::json& input, int width, int height) {
    constexpr double kSizeTolerance = 1.2;
    double scale = input["scale"];
    if (!input["resize"].is_null()) {
        scale = double(input["resize"]) / std::min(width, height);
    } else if (const auto resolution = input.value("resolution", nlohmann::json()); !resolution.is_null()) {
        const double side = std::sqrt(double(width) * height);
        const double smallest = resolution["side_range"][0], largest = resolution["side_range"][1];
        const bool usual_size = smallest / kSizeTolerance <= side && side <= largest * kSizeTolerance;
        if (resolution.value("resized", false) || !usual_size) scale *= double(resolution["side"]) / side;
    }
    return input["max_size"].is_null() ? scale : std::min(scale, double(input["max_size"]) / std::max(width, height));
}

}  // namespace

Canvas prepare(const std::string& path, const nlohmann::json& input, int height, int width) {
    if (input["dtype"] != "uint8" || input["mean"].size() != 3) throw std::runtime_error("this example takes only 8-bit RGB");
    const Image image = read_image(path);
    const double scale = choose_scale(input, image.width, image.height);
    const auto rows = resampling_weights(image.height, scale), columns = resampling_weights(image.width, scale);
    if (int(rows.size()) > height || int(columns.size()) > width)
        throw std::runtime_error(path + ": too large for this model; export it with --size " +
                                 std::to_string(rows.size()) + " " + std::to_string(columns.size()));
    Canvas canvas{std::vector<uint8_t>(size_t{3} * height * width), scale};
    for (int band = 0; band < 3; ++band) {
        const auto fill = uint8_t(std::lrint(double(input["mean"][band])));
        for (size_t i = band; i < canvas.pixels.size(); i += 3) canvas.pixels[i] = fill;
        for (size_t y = 0; y < rows.size(); ++y)
            for (size_t x = 0; x < columns.size(); ++x) {
                float sum = 0;
                for (auto [row, down] : rows[y])
                    for (auto [column, across] : columns[x])
                        sum += down * across * image.pixels[(size_t(row) * image.width + column) * 3 + band];
                canvas.pixels[(y * width + x) * 3 + band] = uint8_t(std::lround(sum));
            }
    }
    return canvas;
}

void print_boxes(const float* boxes, const float* scores, const int32_t* labels, int count, bool overflow, double scale,
                 double score_threshold) {
    if (overflow) std::fprintf(stderr, "The model's capacity was reached, so objects may be missing.\n");
    for (int i = 0; i < count && scores[i] > score_threshold; ++i, boxes += 5)
        std::printf("%d %.5f %.3f %.3f %.3f %.3f %.5f\n", labels[i], scores[i], boxes[0] / scale, boxes[1] / scale,
                    boxes[2] / scale, boxes[3] / scale, boxes[4]);
}
