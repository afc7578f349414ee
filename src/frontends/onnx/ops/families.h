// One function per file of importers.
#pragma once

#include "frontends/onnx/node.h"

namespace pippin::onnx {

void add_attention_importers(ImporterTable& table);
void add_blocked_importers(ImporterTable& table);
void add_branch_importers(ImporterTable& table);
void add_control_importers(ImporterTable& table);
void add_detection_importers(ImporterTable& table);
void add_elementwise_importers(ImporterTable& table);
void add_fused_importers(ImporterTable& table);
void add_generator_importers(ImporterTable& table);
void add_index_importers(ImporterTable& table);
void add_layout_importers(ImporterTable& table);
void add_linear_attention_importers(ImporterTable& table);
void add_matmul_importers(ImporterTable& table);
void add_norm_importers(ImporterTable& table);
void add_packing_importers(ImporterTable& table);
void add_quantized_importers(ImporterTable& table);
void add_random_importers(ImporterTable& table);
void add_recurrent_importers(ImporterTable& table);
void add_reduce_importers(ImporterTable& table);
void add_resample_importers(ImporterTable& table);
void add_sequence_importers(ImporterTable& table);
void add_signal_importers(ImporterTable& table);
void add_slice_importers(ImporterTable& table);
void add_window_importers(ImporterTable& table);

}  // namespace pippin::onnx
