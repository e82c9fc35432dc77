// The forms of the operators of ai.onnx.ml. Its opsets have only added attributes, so one form serves them all.
#include "frontends/onnx/graph/forms.h"
#include "support/diagnostic.h"

namespace kiln::onnx_frontend {
namespace {

std::vector<Form> tree_forms() {
  const std::string nodes =
      "nodes_featureids:ints nodes_truenodeids:ints nodes_falsenodeids:ints nodes_missing_value_tracks_true:ints? ";
  const std::string listed =
      nodes +
      "nodes_treeids:ints nodes_nodeids:ints nodes_modes:strings nodes_values:floats? nodes_values_as_tensor:tensor? "
      "nodes_hitrates:floats? nodes_hitrates_as_tensor:tensor? base_values:floats? base_values_as_tensor:tensor? "
      "post_transform:string? ";
  return {
      {"TreeEnsembleClassifier", "X:number", "Y:long Z:single?",
       listed + "class_treeids:ints class_nodeids:ints class_ids:ints class_weights:floats? "
                "class_weights_as_tensor:tensor? classlabels_int64s:ints? classlabels_strings:strings?"},
      {"TreeEnsembleRegressor", "X:number", "Y:single",
       listed + "target_treeids:ints target_nodeids:ints target_ids:ints target_weights:floats? "
                "target_weights_as_tensor:tensor? n_targets:int aggregate_function:string?"},
      {"TreeEnsemble", "X:T", "Y:T",
       nodes + "nodes_trueleafs:ints nodes_falseleafs:ints nodes_modes:tensor nodes_splits:tensor "
               "nodes_hitrates:tensor? membership_values:tensor? tree_roots:ints leaf_targetids:ints "
               "leaf_weights:tensor n_targets:int aggregate_function:int? post_transform:int?"},
  };
}

std::vector<Form> linear_forms() {
  const std::string labels = "classlabels_ints:ints? classlabels_strings:strings? ";
  const std::string common = "coefficients:floats post_transform:string? ";
  const std::string kernel = common + "rho:floats support_vectors:floats? kernel_type:string? kernel_params:floats? ";
  return {
      {"LinearClassifier", "X:number", "Y:long Z:single?", common + labels + "intercepts:floats? multi_class:int?"},
      {"LinearRegressor", "X:number", "Y:single", common + "intercepts:floats? targets:int?"},
      {"SVMClassifier", "X:number", "Y:long Z:single?",
       kernel + labels + "vectors_per_class:ints? prob_a:floats? prob_b:floats?"},
      {"SVMRegressor", "X:number", "Y:single", kernel + "n_supports:int? one_class:int?"},
  };
}

std::vector<Form> feature_forms() {
  return {
      {"ArrayFeatureExtractor", "X:number Y:long", "Z:number"},
      {"Binarizer", "X:number", "Y:number", "threshold:float?"},
      {"FeatureVectorizer", "X:number*", "Y:single", "inputdimensions:ints"},
      {"Imputer", "X:number", "Y:number",
       "imputed_value_floats:floats? imputed_value_int64s:ints? replaced_value_float:float? replaced_value_int64:int?"},
      {"LabelEncoder", "X:any", "Y:any2",
       "keys_int64s:ints? keys_floats:floats? keys_strings:strings? keys_tensor:tensor? values_int64s:ints? "
       "values_floats:floats? values_strings:strings? values_tensor:tensor? default_int64:int? default_float:float? "
       "default_string:string? default_tensor:tensor? classes_strings:strings?"},
      {"Normalizer", "X:number", "Y:single", "norm:string?"},
      {"OneHotEncoder", "X:number", "Y:single", "cats_int64s:ints? cats_strings:strings? zeros:int?"},
      {"Scaler", "X:number", "Y:single", "offset:floats? scale:floats?"},
      {"ZipMap", "X:single", "Z:single", "classlabels_int64s:ints? classlabels_strings:strings?"},
  };
}

}  // namespace

std::map<std::string, std::function<pb::OpSchema()>> ml_schemas() {
  std::map<std::string, std::function<pb::OpSchema()>> builders;
  for (const auto& forms : {tree_forms(), linear_forms(), feature_forms()}) {
    for (const Form& form : forms)
      builders[fmt::format("{}::{}", kMlDomain, form.name)] = [form] { return schema_of(kMlDomain, form); };
  }
  return builders;
}

}  // namespace kiln::onnx_frontend
