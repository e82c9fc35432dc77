#pragma once

namespace kiln {

/// Throws the exception being handled again, as an Error if the user can act on it and as an InternalError if one of
/// our dependencies raised it. Any other, such as one from a progress callback, goes on as it is.
[[noreturn]] void rethrow_as_kiln_error();

}  // namespace kiln
