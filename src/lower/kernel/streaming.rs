//! Writes a finished tile to memory past the caches.
//!
//! An ordinary store first reads its cache line, which for arrays that no cache holds is a third or more
//! of all traffic. So such an array is made a tile at a time on the stack, and leaves in whole lines.

use crate::context::Thresholds;
use crate::native::{Access, Emitter, IntCondition, Lane, Storage, Value};
use crate::plan::{FunctionPlan, Place, Step, ValueId};

const LINE_BYTES: i64 = 64;

/// The large arrays that a step writes whole and in order, if it touches more than caches hold.
pub(super) fn outputs(
    plan: &FunctionPlan,
    step: &Step,
    arrays: &[ValueId],
    thresholds: &Thresholds,
) -> Vec<ValueId> {
    let bytes = |id: &ValueId| plan.values[*id].bytes();
    let (tiles, in_memory): (Vec<_>, Vec<_>) =
        arrays.iter().partition(|&&id| plan.values[id].place == Place::Stack);
    let traffic = in_memory.iter().map(bytes).fold(0, usize::saturating_add);
    let Some(rows) = step.rows().filter(|_| traffic >= thresholds.streamed_bytes) else {
        return Vec::new();
    };
    let mut streamed = Vec::new();
    for stage in
        step.kernels().filter(|stage| stage.kernel.has_whole_rows && !stage.updates_in_place)
    {
        // An array that overwrites another finds its lines in cache.
        let is_fresh = |id: ValueId| {
            in_memory.iter().all(|&other| other == id || !plan.shares_memory(other, id))
        };
        let is_large = |id: &ValueId| in_memory.contains(id) && bytes(id) >= traffic / 8;
        streamed.extend(stage.outputs.iter().filter(|&id| is_large(id) && is_fresh(*id)));
    }
    let row_bytes: usize = tiles.iter().chain(&streamed).map(|id| bytes(id) / rows).sum();
    if row_bytes > thresholds.tile_bytes.min(thresholds.stack_bytes) {
        streamed.clear();
    }
    streamed
}

/// Copies `bytes` bytes, in a wide function. Those before the first whole line of `to`, and after the
/// last, go one by one.
pub(super) fn copy(e: &mut Emitter, from: Value, to: Value, bytes: Value) {
    let [zero, within_line, whole_lines] =
        [0, LINE_BYTES - 1, -LINE_BYTES].map(|number| e.int(Lane::I64, 1, number));
    let negated = e.sub(zero, to);
    let to_next_line = e.and(negated, within_line);
    let lines_start = e.min_int(to_next_line, bytes, true);
    let rest = e.sub(bytes, lines_start);
    let in_lines = e.and(rest, whole_lines);
    let lines_end = e.add(lines_start, in_lines);

    let vector_bytes = e.vector_bits() as i64 / 8;
    for [start, end] in [[zero, lines_start], [lines_end, bytes]] {
        for_each_offset(e, [start, end], 1, [from, to], |e, [from, to]| {
            let byte = e.load(Storage::U8, from, &[Some(0)], Access::Ordered);
            e.store(Storage::U8, to, &[Some(0)], byte);
        });
    }
    for_each_offset(e, [lines_start, lines_end], vector_bytes, [from, to], |e, [from, to]| {
        let offsets: Vec<_> = (0..vector_bytes).step_by(4).map(Some).collect();
        let words = e.load(Storage::I32, from, &offsets, Access::Ordered);
        e.store_past_caches(to, words);
    });
}

/// A loop that gives `body` the two pointers, moved on by each offset from `start` up to `end`.
fn for_each_offset(
    e: &mut Emitter,
    [start, end]: [Value; 2],
    step: i64,
    pointers: [Value; 2],
    body: impl FnOnce(&mut Emitter, [Value; 2]),
) {
    let offset = e.begin_loop(&[start])[0];
    let is_left = e.compare_int(IntCondition::Lt, offset, end);
    e.exit_unless(is_left);
    let moved = pointers.map(|pointer| e.add(pointer, offset));
    body(e, moved);
    let step = e.int(Lane::I64, 1, step);
    let next = e.add(offset, step);
    e.end_loop(&[next]);
}
