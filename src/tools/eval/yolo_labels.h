#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "tools/eval/boxes.h"

namespace kiln::eval {

/// The objects in each of these YOLO text files, with boxes as fractions of the picture. `points` says what a line of
/// over four numbers holds: "keypoints" after a box, or a "polygon". If it is empty, all the files together must show
/// which.
std::vector<std::vector<Truth>> read_yolo_files(const std::vector<std::filesystem::path>& paths,
                                                std::string_view points);

}  // namespace kiln::eval
