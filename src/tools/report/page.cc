#include "tools/report/page.h"

#include "driver/errors.h"
#include "driver/offload.h"
#include "driver/plan.h"
#include "frontends/onnx/post_processing.h"
#include "tools/report/page_data.h"

namespace kiln::explain {
namespace {

/// JSON in which no name can end the script element around it, or start a comment.
std::string inert_text(const Json& data) {
  std::string text;
  for (const char letter : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace

Page model_page(const std::filesystem::path& model, const CompileOptions& options, const Profile& profile) try {
  make_plan(options);  // A fault in the options is not one of the model's, to be shown on its page.
  const auto file = onnx_frontend::read_model(model);
  Json data = {{"title", model.filename().string()}, {"graph", graph_json(*file, options)}, {"timing", profile.note}};
  for (const onnx_frontend::Cut& cut : onnx_frontend::post_processing_cuts(*file)) {
    data["cuts"].push_back({{"before", cut.before}, {"flag", onnx_frontend::outputs_flag(cut.tensors)}});
  }

  Page page;
  try {
    // First, so that the page shows which layers --require-offload objects to.
    CompileOptions lenient = options;
    lenient.require_offload = false;
    if (const std::string offload = offload_report(model, lenient); !offload.empty())
      data["offload"] = Json::parse(offload);
    data["plan"] = plan_json(model, options, profile);
  } catch (const Error& fault) {
    data["fault"] = page.fault = fault.what();
  }
  constexpr std::string_view kPlace = "/* DATA */";
  page.html = kPageTemplate;
  page.html.replace(page.html.find(kPlace), kPlace.size(), inert_text(data));
  return page;
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln::explain
