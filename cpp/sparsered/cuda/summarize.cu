// Statistics of each segment's messages, in one pass.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/combined_messages.cuh"
#include "sparsered/cuda/fold.cuh"

namespace sparsered::cuda {
namespace {

// Calls `body.operator()<Acc, Fused, kManyHeads>()`.
template <class Body>
auto visit_form(const SummaryShape& shape, const Body& body) {
  const auto with = [&]<bool kManyHeads>() {
    return visit_summary<kManyHeads>(shape, [&]<class Acc, class Fused>() {
      return body.template operator()<Acc, Fused, kManyHeads>();
    });
  };
  return shape.heads > 1 ? with.template operator()<true>() : with.template operator()<false>();
}

}  // namespace

int64_t Backend::summarize_scratch_bytes(const SummaryShape& shape) {
  return visit_form(shape, [&]<class Acc, class Fused, bool>() {
    using State = typename Fused::template State<Acc>;
    return Carries<State>::bytes(shape, summary_schedule(shape, false).partition);
  });
}

void Backend::run(const SummaryArgs& args, void* scratch) const {
  const FoldSchedule schedule = summary_schedule(args.summary_shape(), args.order.data != nullptr);
  visit_form(args.summary_shape(), [&]<class Acc, class Fused, bool kManyHeads>() {
    using Writer = StatisticsWriter<Acc, Fused>;
    if constexpr (!kManyHeads) {
      if (args.shape.width() == 1) {
        if constexpr (std::is_same_v<Acc, float>) {
          if (args.per_entry && args.shape.dtype == DType::kFloat32) {
            return launch_scalars<EntryFloats, Writer>(stream, args, schedule, scratch);
          }
        }
        return launch_scalars<CombinedScalars<Acc>, Writer>(stream, args, schedule, scratch);
      }
    }
    const auto launch = [&]<bool kStreams>() {
      visit_any_pack_width<Acc, widest_pack(sizeof(typename Writer::State), kStreams)>(
          packable_features(args.shape), {args.x.data, args.values.data}, [&]<int kWidth>() {
            launch_rows<CombinedRows<Acc, kWidth, kManyHeads>, Writer>(stream, args, schedule,
                                                                       scratch);
          });
    };
    args.per_entry ? launch.template operator()<!kManyHeads>()
                   : launch.template operator()<false>();
  });
}

}  // namespace sparsered::cuda
