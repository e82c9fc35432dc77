# XGBoost is loaded at run time (cost_model.cc), so only its header is needed here.
find_path(KILN_XGBOOST_INCLUDE xgboost/c_api.h REQUIRED)
kiln_layer(tune Halide::Halide kiln_remote)
target_include_directories(kiln_tune SYSTEM PRIVATE ${KILN_XGBOOST_INCLUDE})
