//! Emits the entry and the functions outlined from it: control flow, scalar code and calls.
//!
//! Each takes the entry's table of buffers and the run's state, and returns a status.

use rustc_hash::FxHashMap;

use super::band::{self, BandSchedule};
use super::element::{self, Element};
use super::nest::{self, Operand, Settings};
use super::pipeline::{Convention, Pipelines, polls_cancellation};
use super::profile::Profiler;
use super::table::{POINTER_BYTES, load_pointer, store_pointers};
use super::{calls, chain};
use crate::native::{
    Access, Emitter, FunctionId, FunctionKind, IntCondition, Lane, Program, Storage, Value,
};
use crate::plan::kernel::Nest;
use crate::plan::{
    Band, Conditional, Loop, Pipeline, Place, Plan, RoutineCall, Stage, Step, ValueId,
};
use crate::shape::ElementType;

/// A longer copy is a call.
const INLINE_COPY_BYTES: usize = 128;

pub(super) struct Lowering<'p> {
    pub(super) program: Program,
    settings: Settings<'p>,
    plan: &'p Plan,
    /// The arena's place in the entry's table.
    arena_slot: usize,
    pipelines: Pipelines<'p>,
    /// The size of the table for calls, which follows the plan's part of the arena.
    pub(super) call_table_bytes: usize,
    pub(super) bands: Vec<BandSchedule>,
    pub(super) profiler: Option<Profiler<'p>>,
}

impl<'p> Lowering<'p> {
    pub(super) fn new(program: Program, settings: Settings<'p>, plan: &'p Plan) -> Self {
        let entry = settings.module.entry();
        let shapes = entry.parameter_shapes().chain([entry.result_shape()]);
        let arena_slot = shapes.map(|shape| shape.leaves().count()).sum();
        let pipelines = Pipelines::default();
        Self {
            program,
            settings,
            plan,
            arena_slot,
            pipelines,
            call_table_bytes: 0,
            bands: Vec::new(),
            profiler: None,
        }
    }

    pub(super) fn define_entry(&mut self) -> FunctionId {
        self.define("entry", |function| {
            function.begin_swaps();
            function.block(&function.plan.steps);
            function.end_swaps();
        })
    }

    fn define(&mut self, name: &str, emit: impl FnOnce(&mut Function<'_, 'p>)) -> FunctionId {
        let id = self.program.declare(name, 2, true);
        let e = self.program.emitter(id, FunctionKind::Stock);
        let mut function =
            Function { plan: self.plan, lowering: self, e, registers: FxHashMap::default() };
        emit(&mut function);
        let mut e = function.e;
        let success = e.int(Lane::I32, 1, 0);
        e.finish(Some(success));
        self.program.define(e);
        id
    }
}

struct Function<'l, 'p> {
    lowering: &'l mut Lowering<'p>,
    plan: &'p Plan,
    e: Emitter,
    /// The values that this function defines in registers.
    registers: FxHashMap<ValueId, Vec<Element>>,
}

impl<'p> Function<'_, 'p> {
    fn block(&mut self, steps: &'p [Step]) {
        let mut profiled = self.profile(|profiler, e| profiler.begin_block(e, steps));
        for step in steps {
            if let Some(block) = &mut profiled {
                self.profile(|profiler, e| profiler.begin_step(e, block, step));
            }
            match step {
                Step::Scalar(stage) => self.scalar(stage),
                Step::Pipeline(pipeline) if pipeline.is_chain() => self.chain(pipeline),
                Step::Pipeline(pipeline) => self.pipeline(pipeline),
                Step::Routine(call) => self.routine(call),
                Step::Band(band) => self.band(band),
                Step::Copy { from, to } => self.copy(*from, *to),
                Step::Loop(repeated) => {
                    self.nested(repeated.state().next(), |f| f.repeat(repeated))
                }
                Step::Conditional(choice) => self.choose(choice),
                Step::Outlined(steps) => {
                    let function = self.lowering.define("part", |part| part.block(steps));
                    let status = self.e.call(function, &[self.e.parameter(0), self.e.parameter(1)]);
                    status.into_iter().for_each(|status| self.e.return_if_nonzero(status));
                }
            }
        }
    }

    fn profile<T>(&mut self, emit: impl FnOnce(&mut Profiler<'p>, &mut Emitter) -> T) -> Option<T> {
        self.lowering.profiler.as_mut().map(|profiler| emit(profiler, &mut self.e))
    }

    /// Emits a branch, or a loop with the value `carried`, and returns to the profile's span.
    fn nested(&mut self, carried: Option<ValueId>, emit: impl FnOnce(&mut Self)) {
        let outside = self.profile(|profiler, _| profiler.descend(carried));
        emit(self);
        if let Some(outside) = outside {
            self.profile(|profiler, e| profiler.ascend(e, outside));
        }
    }

    fn number(&mut self, number: usize) -> Value {
        self.e.int(Lane::I64, 1, number as i64)
    }

    fn in_arena(&mut self, offset: usize) -> Value {
        let arena = load_pointer(&mut self.e, 0, self.lowering.arena_slot);
        let offset = self.number(offset);
        self.e.add(arena, offset)
    }

    fn pointer(&mut self, id: ValueId) -> Value {
        let values = &self.plan.values;
        self.address_of(&values[values.memory_of(id).unwrap_or(id)].place)
    }

    fn address_of(&mut self, place: &Place) -> Value {
        match place {
            Place::Swapped(entry) => {
                let entry = self.swap_entry(*entry);
                self.e.load(Storage::I64, entry, &[Some(0)], Access::Ordered)
            }
            Place::Argument(slot) | Place::Result(slot) => load_pointer(&mut self.e, 0, *slot),
            Place::Arena(offset) => self.in_arena(*offset),
            Place::Constant(array) => self.number(array.bytes().as_ptr() as usize),
            place => unreachable!("a value in {place:?} has no address"),
        }
    }

    fn operand(&mut self, id: ValueId) -> Operand {
        match (&self.plan.values[id].place, self.registers.get(&id)) {
            (_, Some(elements)) => Operand::Registers(elements.clone()),
            (Place::Constant(array), _) => Operand::Constant(array.clone()),
            _ => Operand::Memory { pointer: self.pointer(id), access: Access::Ordered },
        }
    }

    /// A small value as scalars, wherever it is.
    fn elements(&mut self, id: ValueId) -> Vec<Element> {
        let value = &self.plan.values[id];
        let (ty, indices) = (value.ty, 0..value.elements);
        match self.operand(id) {
            Operand::Registers(elements) => elements,
            Operand::Held(_) => unreachable!("only a chain holds arrays in vectors"),
            Operand::Constant(array) => indices
                .map(|at| element::constant(&mut self.e, ty, 1, array.element_bytes(at)))
                .collect(),
            Operand::Memory { pointer, access } => {
                let offsets = indices.map(|at| [Some((at * ty.byte_size()) as i64)]);
                offsets
                    .map(|offset| element::load(&mut self.e, ty, pointer, &offset, access))
                    .collect()
            }
        }
    }

    fn set(&mut self, id: ValueId, elements: Vec<Element>) {
        let value = &self.plan.values[id];
        if self.plan.values.memory_of(id).is_some() {
            let pointer = self.pointer(id);
            for (at, &element) in elements.iter().enumerate() {
                let offset = [Some((at * value.ty.byte_size()) as i64)];
                element::store(&mut self.e, value.ty, pointer, &offset, element);
            }
        }
        if value.is_in_registers() {
            self.registers.insert(id, elements);
        }
    }

    /// The parts of some small values, as block parameters carry them.
    fn parts(&mut self, ids: impl IntoIterator<Item = ValueId>) -> Vec<Value> {
        ids.into_iter().flat_map(|id| self.elements(id)).flat_map(Element::parts).collect()
    }

    fn set_parts(&mut self, ids: impl IntoIterator<Item = ValueId>, mut parts: &[Value]) {
        for id in ids {
            let value = &self.plan.values[id];
            let width = if value.ty.is_complex() { 2 } else { 1 };
            let (own, rest) = parts.split_at(width * value.elements);
            let element =
                |parts: &[Value]| Element { value: parts[0], imaginary: parts.get(1).copied() };
            self.set(id, own.chunks(width).map(element).collect());
            parts = rest;
        }
    }

    #[inline(never)]
    fn scalar(&mut self, stage: &Stage<Nest>) {
        let absent = || Operand::Registers(Vec::new());
        let inputs =
            stage.inputs.iter().map(|input| input.map_or_else(absent, |id| self.operand(id)));
        let inputs: Vec<_> = inputs.collect();
        let output = |&id: &ValueId| match &self.plan.values[id] {
            value if !value.is_in_registers() => self.operand(id),
            _ if stage.updates_in_place => Operand::Registers(self.elements(id)),
            value => nest::blank_registers(&mut self.e, value),
        };
        let mut outputs: Vec<_> = stage.outputs.iter().map(output).collect();
        nest::emit_unrolled(
            &mut self.e,
            self.lowering.settings,
            &stage.kernel,
            &inputs,
            &mut outputs,
        );
        for (&id, output) in stage.outputs.iter().zip(outputs) {
            if let Operand::Registers(elements) = output {
                self.set(id, elements);
            }
        }
    }

    /// Fills the table for calls. Only one call uses it at a time.
    fn call_table(&mut self, pointers: &[Value]) -> Value {
        let bytes = &mut self.lowering.call_table_bytes;
        *bytes = (*bytes).max(pointers.len() * POINTER_BYTES);
        let table = self.in_arena(self.plan.arena_bytes);
        store_pointers(&mut self.e, table, pointers);
        table
    }

    fn pointers(&mut self, ids: &[ValueId]) -> Vec<Value> {
        ids.iter().map(|&id| self.pointer(id)).collect()
    }

    fn cancellation_flag(&mut self) -> Value {
        load_pointer(&mut self.e, 1, 0)
    }

    fn return_if_cancelled(&mut self) {
        let flag = self.cancellation_flag();
        let is_cancelled = self.e.load(Storage::U8, flag, &[Some(0)], Access::Ordered);
        self.e.return_if_nonzero(is_cancelled);
    }

    /// Calls one of [`calls`], which take the run's state first.
    fn call_rust(&mut self, function: *const (), arguments: &[Value]) {
        let arguments = [&[self.e.parameter(1)], arguments].concat();
        let status = self.e.call_address(function as usize, &arguments);
        self.e.return_if_nonzero(status);
    }

    /// The pipeline's function, which calls will start at multiples of `row_step` or of its own chunks.
    fn function_of(
        &mut self,
        pipeline: &'p Pipeline,
        row_step: Option<usize>,
    ) -> (FunctionId, Convention, Vec<ValueId>) {
        let Lowering { program, settings, pipelines, .. } = self.lowering;
        let (function, convention, ids) =
            pipelines.function(program, *settings, self.plan, pipeline, row_step);
        self.label(function, pipeline);
        (function, convention, ids)
    }

    fn label(&mut self, function: FunctionId, pipeline: &Pipeline) {
        let Lowering { program, settings, .. } = self.lowering;
        let outputs = pipeline.stages.iter().map(|stage| &self.plan.values[stage.outputs[0]]);
        program.label(function, outputs.map(|value| value.instruction(settings.module).name()));
    }

    #[inline(never)]
    fn chain(&mut self, pipeline: &Pipeline) {
        let Lowering { program, settings, .. } = self.lowering;
        let (function, ids) = chain::define(program, *settings, self.plan, &pipeline.stages);
        self.label(function, pipeline);
        let pointers = self.pointers(&ids);
        let arguments = [self.in_arena(0), self.call_table(&pointers)];
        self.e.call(function, &arguments);
    }

    #[inline(never)]
    fn pipeline(&mut self, pipeline: &'p Pipeline) {
        let (function, convention, ids) = self.function_of(pipeline, None);
        let mut pointers = self.pointers(&ids);
        if polls_cancellation(pipeline) {
            pointers.push(self.cancellation_flag());
        }
        self.call_pipeline(pipeline, function, convention, pointers);
        if polls_cancellation(pipeline) {
            self.return_if_cancelled();
        }
    }

    fn call_pipeline(
        &mut self,
        pipeline: &Pipeline,
        function: FunctionId,
        convention: Convention,
        pointers: Vec<Value>,
    ) {
        let arguments = match convention {
            Convention::Pointers => pointers,
            Convention::Table => vec![self.call_table(&pointers)],
            Convention::Rows { rows, chunk_rows } if rows <= chunk_rows => {
                vec![self.call_table(&pointers), self.number(0), self.number(rows)]
            }
            Convention::Rows { rows, chunk_rows } => {
                let (table, function) =
                    (self.call_table(&pointers), self.e.function_address(function));
                let [rows, chunk_rows, in_any_order] =
                    [rows, chunk_rows, pipeline.has_independent_rows.into()]
                        .map(|n| self.number(n));
                let arguments = [function, table, rows, chunk_rows, in_any_order];
                return self.call_rust(calls::run_chunks as *const (), &arguments);
            }
        };
        self.e.call(function, &arguments);
    }

    #[inline(never)]
    fn routine(&mut self, call: &RoutineCall) {
        let buffers = self.pointers(&[&call.inputs[..], &call.outputs].concat());
        let (routine, table) = (self.number(call.routine), self.call_table(&buffers));
        let (count, workspace) = (self.number(buffers.len()), self.pointer(call.workspace));
        self.call_rust(calls::run_routine as *const (), &[routine, table, count, workspace]);
    }

    #[inline(never)]
    fn band(&mut self, band: &'p Band) {
        let (mut table, mut parts) = (Vec::new(), Vec::new());
        for step in &band.steps {
            let unit_rows = step.rows().expect("a band's steps have rows") / band.units;
            let (code, ids) = match step {
                Step::Pipeline(pipeline) => {
                    let row_step = Some(unit_rows * band.band_units);
                    let (function, _, ids) = self.function_of(pipeline, row_step);
                    table.push(self.e.function_address(function));
                    (band::Code::Kernel(table.len() - 1), ids)
                }
                Step::Routine(call) => {
                    (band::Code::Routine(call.routine), [&call.inputs[..], &call.outputs].concat())
                }
                _ => unreachable!("a band holds pipelines and products"),
            };
            let array = |id: ValueId| match self.plan.values[id].place {
                Place::Band(offset) => band::Array::Rows {
                    offset,
                    unit_bytes: self.plan.values[id].bytes() / band.units,
                },
                _ => {
                    table.push(self.pointer(id));
                    band::Array::Whole(table.len() - 1)
                }
            };
            parts.push(band::Part {
                code,
                unit_rows,
                arrays: ids.into_iter().map(array).collect(),
            });
        }
        let (number, count) = (self.number(self.lowering.bands.len()), self.number(table.len()));
        self.lowering.bands.push(BandSchedule {
            units: band.units,
            band_units: band.band_units,
            parts,
        });
        let table = self.call_table(&table);
        self.call_rust(calls::run_band as *const (), &[number, table, count]);
    }

    #[inline(never)]
    fn copy(&mut self, from: ValueId, to: ValueId) {
        let values = &self.plan.values;
        let bytes = values[to].bytes();
        if !values[to].is_in_registers() && (bytes == 0 || self.plan.shares_memory(from, to)) {
            return;
        }
        if self.plan.is_swap(from, to) {
            return self.swap(from, to);
        }
        // Scalar stores wrote a small value, and a wider load could not take its data from them.
        if values[to].elements <= crate::passes::cost::REGISTER_ELEMENTS {
            let elements = self.elements(from);
            return self.set(to, elements);
        }
        let (from, to) = (self.pointer(from), self.pointer(to));
        if bytes > INLINE_COPY_BYTES {
            let bytes = self.number(bytes);
            return self.call_rust(calls::copy as *const (), &[from, to, bytes]);
        }
        // It has more than 16 bytes, so the last piece can overlap the one before.
        for start in (0..bytes).step_by(16).map(|start| start.min(bytes - 16) as i64) {
            let offsets = [Some(start), Some(start + 8)];
            let piece = self.e.load(Storage::I64, from, &offsets, Access::Ordered);
            self.e.store(Storage::I64, to, &offsets, piece);
        }
    }

    fn swap_entry(&mut self, entry: usize) -> Value {
        self.in_arena(self.plan.swaps.table + entry * POINTER_BYTES)
    }

    fn move_buffer(&mut self, entry: usize, address: Value) {
        let entry = self.swap_entry(entry);
        store_pointers(&mut self.e, entry, &[address]);
    }

    fn begin_swaps(&mut self) {
        for (entry, (_, home)) in self.plan.swaps.homes.iter().enumerate() {
            let address = self.address_of(home);
            self.move_buffer(entry, address);
        }
    }

    fn swap(&mut self, a: ValueId, b: ValueId) {
        for (id, address) in [(a, self.pointer(b)), (b, self.pointer(a))] {
            let Place::Swapped(entry) = self.plan.values[id].place else { unreachable!() };
            self.move_buffer(entry, address);
        }
    }

    /// Copies each result that swaps have left in other memory.
    fn end_swaps(&mut self) {
        for (entry, (bytes, home)) in self.plan.swaps.homes.iter().enumerate() {
            if let Place::Result(_) = home {
                let (from, to) = (self.address_of(&Place::Swapped(entry)), self.address_of(home));
                let is_away = self.e.compare_int(IntCondition::Ne, from, to);
                self.e.begin_if(is_away);
                let bytes = self.number(*bytes);
                self.call_rust(calls::copy as *const (), &[from, to, bytes]);
                self.e.begin_else(&[]);
                self.e.end_if(&[]);
            }
        }
    }

    #[inline(never)]
    fn repeat(&mut self, repeated: &'p Loop) {
        let carries = &repeated.carries;
        let initial = self.parts(carries.iter().map(|carry| carry.initial));
        let at_head = self.e.begin_loop(&initial);
        self.set_parts(carries.iter().map(|carry| carry.value), &at_head);
        self.block(&repeated.condition);
        let goes_on = self.elements(repeated.predicate)[0];
        self.e.exit_unless(goes_on.value);
        self.block(&repeated.body);

        self.return_if_cancelled();
        let next = self.parts(carries.iter().map(|carry| carry.next));
        self.e.end_loop(&next);
    }

    #[inline(never)]
    fn choose(&mut self, choice: &'p Conditional) {
        let selector = self.elements(choice.selector)[0].value;
        let results = self.branches(choice, selector, 0..choice.branches.len());
        self.set_parts(choice.results.iter().copied(), &results);
    }

    /// A binary search. It is unsigned, so any selector out of range ends at the last branch.
    fn branches(
        &mut self,
        choice: &'p Conditional,
        selector: Value,
        range: std::ops::Range<usize>,
    ) -> Vec<Value> {
        if range.len() == 1 {
            let branch = &choice.branches[range.start];
            self.nested(None, |f| f.block(&branch.steps));
            return self.parts(branch.yields.iter().copied());
        }
        let middle = range.start + range.len() / 2;
        let is_first = if self.plan.values[choice.selector].ty == ElementType::Pred {
            selector
        } else {
            let middle = self.e.int(Lane::I32, 1, middle as i64);
            self.e.compare_int(IntCondition::Below, selector, middle)
        };
        self.e.begin_if(is_first);
        let first = self.branches(choice, selector, range.start..middle);
        self.e.begin_else(&first);
        let second = self.branches(choice, selector, middle..range.end);
        self.e.end_if(&second)
    }
}
