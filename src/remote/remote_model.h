#pragma once

#include <filesystem>
#include <memory>

#include "kiln/model.h"
#include "remote/connection.h"

namespace kiln::remote {

/// Loads the library in the runner. The model keeps the connection open.
Model load_model(const std::shared_ptr<Connection>& connection, const std::filesystem::path& library);

}  // namespace kiln::remote
