// The forms of ONNX Runtime's own operators, as of its version 1.32. A node is held to its form as a standard one is
// to ONNX's schema, so an attribute or input that a later version adds is refused, and never ignored.
#include <map>

#include "frontends/onnx/graph/forms.h"
#include "support/diagnostic.h"

namespace kiln::onnx_frontend {
namespace {

using pb::OpSchema;

std::vector<Form> attention_forms() {
  const std::string common = "num_heads:int scale:float? mask_filter_value:float? unidirectional:int?";
  const std::string projected = common + " do_rotary:int? past_present_share_buffer:int?";
  return {
      {"Attention", "input:T weights:T bias:T? mask_index:int? past:T? attention_bias:T? past_sequence_length:int?",
       "output:T present:T?", projected + " qkv_hidden_sizes:ints? rotary_embedding_dim:int?"},
      {"QAttention",
       "input:byte weight:byte2 bias:T input_scale:T weight_scale:T mask_index:int? input_zero_point:byte? "
       "weight_zero_point:byte2? past:T?",
       "output:T present:T?", projected},
      {"MultiHeadAttention",
       "query:T key:T? value:T? bias:T? key_padding_mask:int? attention_bias:T? past_key:T? past_value:T? "
       "past_sequence_length:int? cache_indirection:int?",
       "output:T present_key:T? present_value:T? qk:T?", common},
      {"GroupQueryAttention",
       "query:T key:T? value:T? past_key:any? past_value:any? seqlens_k:int total_sequence_length:int cos_cache:T? "
       "sin_cache:T? position_ids:long? attention_bias:T? head_sink:T? k_scale:single? v_scale:single? "
       "q_norm_weight:T? k_norm_weight:T? query_seqlens:int?",
       "output:T present_key:T? present_value:T? output_qk:T?",
       "num_heads:int kv_num_heads:int scale:float? softcap:float? causal:int? local_window_size:int? do_rotary:int? "
       "rotary_interleaved:int? smooth_softmax:int? qk_output:int? qk_norm_epsilon:float? q_norm_epsilon:float? "
       "k_norm_epsilon:float? sliding_window_cache:int? kv_cache_bit_width:int? k_quant_type:string? "
       "v_quant_type:string?"},
      {"RotaryEmbedding", "input:T position_ids:long cos_cache:T sin_cache:T", "output:T",
       "num_heads:int? rotary_embedding_dim:int? interleaved:int? is_packed_batching:int? scale:float?"},
  };
}

std::vector<Form> normalization_forms() {
  const char* skip_outputs = "output:T mean:single? inv_std_var:single? input_skip_bias_sum:T?";
  const char* groups = "groups:int activation:int epsilon:float? channels_last:int?";
  return {
      {"SkipLayerNormalization", "input:T skip:T gamma:T beta:T? bias:T?", skip_outputs, "epsilon:float?"},
      {"SkipSimplifiedLayerNormalization", "input:T skip:T gamma:T bias:T?", skip_outputs, "epsilon:float?"},
      {"EmbedLayerNormalization",
       "input_ids:int segment_ids:int? word_embedding:T position_embedding:T segment_embedding:T? gamma:T beta:T "
       "mask:int? position_ids:int?",
       "output:T mask_index:int? embedding_sum:T?", "epsilon:float? mask_index_type:int?"},
      {"QEmbedLayerNormalization",
       "input_ids:int segment_ids:int? word_embedding_quant:byte position_embedding_quant:byte segment_embedding:byte? "
       "gamma_quant:byte beta_quant:byte mask:int? word_embedding_scale:single position_embedding_scale:single "
       "segment_embedding_scale:single? gamma_scale:single beta_scale:single word_embedding_zero_point:byte "
       "position_embedding_zero_point:byte segment_embedding_zero_point:byte? gamma_zero_point:byte "
       "beta_zero_point:byte",
       "layernorm_out:single mask_index_out:int?", "epsilon:float?"},
      {"GroupNorm", "X:T gamma:T2 beta:T2", "Y:T", groups},
      {"SkipGroupNorm", "X:T gamma:T2 beta:T2 skip:T bias:T?", "Y:T S:T?", groups},
  };
}

const std::string kWindow = "auto_pad:string? pads:ints? strides:ints? ";
const std::string kConvolution = kWindow + "kernel_shape:ints? dilations:ints? group:int? ";
const std::string kProduct = "alpha:float? transA:int? transB:int? ";

std::vector<Form> fused_forms() {
  return {
      {"Gelu", "X:T", "Y:T"},
      {"BiasGelu", "A:T B:T", "C:T"},
      {"FastGelu", "X:T bias:T?", "Y:T"},
      {"QuickGelu", "X:T", "Y:T", "alpha:float?"},
      {"BiasSplitGelu", "X:T bias:T", "Y:T"},
      {"BiasAdd", "X:T bias:T skip:T", "Y:T"},
      {"GemmFastGelu", "X:T W:T bias:T?", "Y:T"},
      {"FusedConv", "X:T W:T B:T? Z:T?", "Y:T", kConvolution + "activation:string? activation_params:floats?"},
      {"NhwcConv", "X:T W:T B:T?", "Y:T", kConvolution},
      {"FusedGemm", "A:T B:T C:T?", "Y:T",
       kProduct +
           "beta:float? activation:string? activation_alpha:float? activation_beta:float? activation_gamma:float?"},
      {"FusedMatMul", "A:T B:T", "Y:T", kProduct + "transBatchA:int? transBatchB:int?"},
      {"TransposeMatMul", "A:T B:T", "Y:T", kProduct},
  };
}

std::vector<Form> quantized_forms() {
  const char* unary = "X:byte X_scale:single X_zero_point:byte? Y_scale:single Y_zero_point:byte?";
  const char* binary =
      "A:byte A_scale:single A_zero_point:byte? B:byte B_scale:single B_zero_point:byte? C_scale:single "
      "C_zero_point:byte?";
  return {
      {"MatMulNBits", "A:T B:byte scales:T zero_points:any? g_idx:int? bias:T?", "Y:T",
       "K:int N:int block_size:int bits:int? accuracy_level:int? weight_prepacked:int?"},
      {"MatMulBnb4", "A:T B:byte absmax:T", "Y:T",
       "K:int N:int block_size:int quant_type:int transB:int? training_mode:int?"},
      {"GatherBlockQuantized", "data:any indices:index scales:T zero_points:any?", "output:T",
       "bits:int? block_size:int? quantize_axis:int? gather_axis:int?"},
      {"DynamicQuantizeMatMul", "A:single B:byte b_scale:single b_zero_point:byte? bias:single?", "Y:single"},
      {"MatMulIntegerToFloat", "A:byte B:byte2 a_scale:T b_scale:T a_zero_point:byte? b_zero_point:byte2? bias:T?",
       "Y:T"},
      {"DynamicQuantizeLSTM",
       "X:single W:byte R:byte B:single? sequence_lens:int? initial_h:single? initial_c:single? P:single? "
       "W_scale:single W_zero_point:byte R_scale:single R_zero_point:byte",
       "Y:single? Y_h:single? Y_c:single?",
       "hidden_size:int? direction:string? activations:strings? activation_alpha:floats? activation_beta:floats? "
       "clip:float? input_forget:int?"},
      {"QuantizeLinear", "x:T y_scale:T y_zero_point:any?", "y:any", "axis:int?"},
      {"DequantizeLinear", "x:any x_scale:T x_zero_point:any?", "y:T", "axis:int?"},
      {"QGemm",
       "A:byte a_scale:single a_zero_point:byte? B:byte2 b_scale:single b_zero_point:byte2? C:int? y_scale:single? "
       "y_zero_point:byte3?",
       "Y:any", kProduct},
      {"QLinearAdd", binary, "C:byte"},
      {"QLinearMul", binary, "C:byte"},
      {"QLinearSigmoid", unary, "Y:byte"},
      {"QLinearLeakyRelu", unary, "Y:byte", "alpha:float?"},
      {"QLinearSoftmax", unary, "Y:byte", "opset:int axis:int?"},
      {"QLinearAveragePool", unary, "Y:byte",
       kWindow + "kernel_shape:ints ceil_mode:int? count_include_pad:int? channels_last:int?"},
      {"QLinearGlobalAveragePool", unary, "Y:byte", "channels_last:int?"},
      {"QLinearWhere",
       "condition:truth X:byte x_scale:single x_zero_point:byte Y:byte y_scale:single y_zero_point:byte z_scale:single "
       "z_zero_point:byte",
       "Z:byte"},
      {"QLinearConcat", "Y_scale:single Y_zero_point:byte inputs:any*", "Y:byte", "axis:int"},
      {"QLinearConv",
       "x:byte x_scale:single x_zero_point:byte w:byte2 w_scale:single w_zero_point:byte2 y_scale:single "
       "y_zero_point:byte3 B:int?",
       "y:byte3", kConvolution + "channels_last:int?"},
      {"NhwcMaxPool", "x:byte", "y:byte", kWindow + "kernel_shape:ints dilations:ints? ceil_mode:int?"},
  };
}

}  // namespace

std::map<std::string, std::function<OpSchema()>> microsoft_schemas() {
  std::map<std::string, std::function<OpSchema()>> builders;
  for (const auto& forms : {attention_forms(), normalization_forms(), fused_forms(), quantized_forms()}) {
    for (const Form& form : forms)
      builders[fmt::format("{}::{}", kMicrosoftDomain, form.name)] = [form] {
        return schema_of(kMicrosoftDomain, form);
      };
  }
  return builders;
}

}  // namespace kiln::onnx_frontend
