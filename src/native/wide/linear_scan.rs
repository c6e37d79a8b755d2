//! Assigns registers in one pass, to a function that has enough of them. The rest go to `regalloc2`, which
//! can spill, and takes several times as long.
//!
//! Blocks are in source order, and a loop is contiguous. So a value lives from its definition to its last
//! use, or to the end of a loop that uses it from outside, and it keeps one register for that time:
//!
//! ```text
//!       jump head(zero)              zero: r0, until the jump
//! head(sum):                         sum: r0, which `zero` has just left
//!       x = load                     x: r1
//!       next = add sum, x            next: r0, since it is to become `sum`
//!       jump head(next)              no move is needed
//! ```

use regalloc2::{
    Allocation, Edit, Inst, MachineEnv, Operand, OperandConstraint, OperandKind, Output, PReg,
    PRegSet, ProgPoint, VReg,
};

use super::machine::{Kind, MachineFunction};

/// How far a value looks ahead for the register in which it will be wanted.
const MAX_HINTS: usize = 16;

/// Instruction `i` reads at `2 i + 1` and writes at `2 i + 2`. A block's parameters are written just
/// before its first instruction reads.
type Time = u32;

fn read_time(instruction: usize) -> Time {
    2 * instruction as Time + 1
}

#[derive(Clone, Copy, Default)]
struct Life {
    start: Time,
    end: Time,
    /// The value that it becomes, by an update in place or as the argument of a jump.
    becomes: Option<VReg>,
    register: Option<PReg>,
}

/// `None` if some value would have to be spilled, or the arguments of a jump would have to trade places.
pub(super) fn allocate(function: &MachineFunction, registers: &MachineEnv) -> Option<Output> {
    let loop_ends = loop_ends(function);
    let reserved = reserved_registers(function);
    let usable = |class: usize| {
        let preferred = registers.preferred_regs_by_class[class].into_iter();
        let all = preferred.chain(registers.non_preferred_regs_by_class[class]);
        all.filter(|&register| !reserved.contains(register)).collect()
    };
    let mut scan = Scan {
        function,
        lives: lives(function, &loop_ends),
        usable: [0, 1, 2].map(usable),
        reserved,
        free_from: [0; PReg::NUM_INDEX],
        carried_until: [0; PReg::NUM_INDEX],
        output: Output::default(),
    };
    scan.output.allocs.reserve(function.operands.len());
    for (index, block) in function.blocks.iter().enumerate() {
        scan.parameters(index, loop_ends[index])?;
        for instruction in block.instructions.clone() {
            scan.instruction(instruction)?;
        }
    }
    for index in 0..function.blocks.len() {
        scan.pass_arguments(index)?;
    }
    scan.output.edits.sort_by_key(|&(point, _)| point);
    Some(scan.output)
}

/// For each block that heads a loop, the time of the jump back.
fn loop_ends(function: &MachineFunction) -> Vec<Option<Time>> {
    let mut ends = vec![None; function.blocks.len()];
    for (index, block) in function.blocks.iter().enumerate() {
        for head in block.successors.iter().filter(|successor| successor.index() <= index) {
            ends[head.index()] = Some(read_time(block.instructions.end - 1));
        }
    }
    ends
}

/// Those that an instruction demands. They hold a value only for that instruction.
fn reserved_registers(function: &MachineFunction) -> PRegSet {
    let mut reserved = PRegSet::empty();
    for instruction in function.instructions.iter().filter(|each| each.kind != Kind::Entry) {
        for operand in &function.operands[instruction.operands.clone()] {
            if let OperandConstraint::FixedReg(register) = operand.constraint() {
                reserved.add(register);
            }
        }
    }
    reserved
}

fn lives(function: &MachineFunction, loop_ends: &[Option<Time>]) -> Vec<Life> {
    let mut lives = vec![Life::default(); function.register_count];
    // The times at which the loops around the present block start and end, from the outermost.
    let mut open_loops: Vec<(Time, Time)> = Vec::new();
    let define = |life: &mut Life, time| (life.start, life.end) = (time, time);
    let read = |life: &mut Life, time: Time, open_loops: &[(Time, Time)]| {
        let outermost = open_loops.iter().find(|(start, _)| *start > life.start);
        life.end = life.end.max(outermost.map_or(time, |&(_, end)| end));
    };
    for (block, loop_end) in function.blocks.iter().zip(loop_ends) {
        let start = read_time(block.instructions.start) - 1;
        open_loops.retain(|&(_, end)| end > start);
        open_loops.extend(loop_end.map(|end| (start, end)));
        for parameter in &block.parameters {
            define(&mut lives[parameter.vreg()], start);
        }
        for index in block.instructions.clone() {
            let operands = &function.operands[function.instructions[index].operands.clone()];
            for operand in operands {
                let life = &mut lives[operand.vreg().vreg()];
                match operand.kind() {
                    OperandKind::Def => define(life, read_time(index) + 1),
                    OperandKind::Use => read(life, read_time(index), &open_loops),
                }
                if let OperandConstraint::Reuse(input) = operand.constraint() {
                    lives[operands[input].vreg().vreg()].becomes = Some(operand.vreg());
                }
            }
        }
        for (number, argument) in block.arguments.iter().enumerate() {
            let life = &mut lives[argument.vreg()];
            read(life, read_time(block.instructions.end - 1), &open_loops);
            life.becomes = Some(function.blocks[block.successors[0].index()].parameters[number]);
        }
    }
    lives
}

struct Scan<'f> {
    function: &'f MachineFunction,
    lives: Vec<Life>,
    /// For each class, from the most preferred.
    usable: [Vec<PReg>; 3],
    reserved: PRegSet,
    free_from: [Time; PReg::NUM_INDEX],
    /// When the loop ends that carries a value in the register. Others keep out of it if they can.
    carried_until: [Time; PReg::NUM_INDEX],
    output: Output,
}

impl Scan<'_> {
    fn register_of(&self, value: VReg) -> Option<PReg> {
        self.lives[value.vreg()].register
    }

    fn is_free(&self, register: PReg, time: Time) -> bool {
        self.free_from[register.index()] <= time
    }

    fn assign(&mut self, value: VReg, register: PReg) {
        self.lives[value.vreg()].register = Some(register);
        self.free_from[register.index()] = self.lives[value.vreg()].end + 1;
    }

    /// Gives the value a register that is free from `time` on.
    fn choose(&mut self, value: VReg, time: Time) -> Option<PReg> {
        let later_forms =
            std::iter::successors(Some(value), |form| self.lives[form.vreg()].becomes);
        let wanted = later_forms.take(MAX_HINTS).find_map(|form| self.register_of(form));
        let free = || {
            let usable = self.usable[value.class() as usize].iter().copied();
            usable.filter(|&register| self.is_free(register, time))
        };
        let register = (wanted.filter(|&register| self.is_free(register, time)))
            .or_else(|| free().find(|register| self.carried_until[register.index()] < time))
            .or_else(|| free().next())?;
        self.assign(value, register);
        Some(register)
    }

    fn add_move(&mut self, point: ProgPoint, from: PReg, to: PReg) {
        let (from, to) = (Allocation::reg(from), Allocation::reg(to));
        self.output.edits.push((point, Edit::Move { from, to }));
    }

    /// A parameter stays in the register of its argument from the block before, if that is its last use.
    fn parameters(&mut self, index: usize, loop_end: Option<Time>) -> Option<()> {
        let blocks = &self.function.blocks;
        let (parameters, time) =
            (&blocks[index].parameters, read_time(blocks[index].instructions.start) - 1);
        let before = blocks[..index]
            .last()
            .filter(|before| before.successors.iter().all(|next| next.index() == index));
        for (&parameter, &argument) in
            parameters.iter().zip(before.map_or(&[][..], |before| &before.arguments))
        {
            let register = self.register_of(argument)?;
            if self.is_free(register, time) {
                self.assign(parameter, register);
            }
        }
        for &parameter in parameters {
            let register = self.register_of(parameter).or_else(|| self.choose(parameter, time))?;
            let until = &mut self.carried_until[register.index()];
            *until = loop_end.unwrap_or(0).max(*until);
        }
        Some(())
    }

    fn instruction(&mut self, index: usize) -> Option<()> {
        let function = self.function;
        let operands = &function.operands[function.instructions[index].operands.clone()];
        let (inst, time, first) = (Inst::new(index), read_time(index), self.output.allocs.len());
        self.output.inst_alloc_offsets.push(first as u32);
        self.output.allocs.resize(first + operands.len(), Allocation::none());
        // An ordinary result may take the register of an input that ends here, so it chooses last.
        let is_ordinary_result = |operand: &Operand| {
            operand.kind() == OperandKind::Def && operand.constraint() == OperandConstraint::Reg
        };
        for (position, operand) in
            operands.iter().enumerate().filter(|(_, each)| !is_ordinary_result(each))
        {
            let value = operand.vreg();
            let register = match (operand.kind(), operand.constraint()) {
                (OperandKind::Use, OperandConstraint::FixedReg(fixed)) => {
                    self.add_move(ProgPoint::before(inst), self.register_of(value)?, fixed);
                    fixed
                }
                (OperandKind::Use, _) => self.register_of(value)?,
                (OperandKind::Def, OperandConstraint::Reuse(input)) => {
                    let register = self.update(inst, operands[input].vreg(), value)?;
                    self.output.allocs[first + input] = Allocation::reg(register);
                    register
                }
                (OperandKind::Def, OperandConstraint::FixedReg(fixed)) => {
                    if !self.reserved.contains(fixed) {
                        self.assign(value, fixed);
                    }
                    fixed
                }
                (OperandKind::Def, _) => return None,
            };
            self.output.allocs[first + position] = Allocation::reg(register);
        }
        for (position, operand) in operands.iter().enumerate() {
            if operand.kind() == OperandKind::Def && self.register_of(operand.vreg()).is_none() {
                let register = self.choose(operand.vreg(), time + 1)?;
                match operand.constraint() {
                    OperandConstraint::FixedReg(fixed) => {
                        self.add_move(ProgPoint::after(inst), fixed, register)
                    }
                    _ => self.output.allocs[first + position] = Allocation::reg(register),
                }
            }
        }
        Some(())
    }

    /// The register in which `before` becomes `after`. If `before` lives on, that is a copy.
    fn update(&mut self, inst: Inst, before: VReg, after: VReg) -> Option<PReg> {
        let (own, time) = (self.register_of(before)?, read_time(inst.index()));
        if self.is_free(own, time + 1) {
            self.assign(after, own);
            return Some(own);
        }
        let copy = self.choose(after, time)?;
        self.add_move(ProgPoint::before(inst), own, copy);
        Some(copy)
    }

    /// Moves the arguments of a block's jump to their parameters, each before its register is overwritten.
    fn pass_arguments(&mut self, index: usize) -> Option<()> {
        let blocks = &self.function.blocks;
        let block = &blocks[index];
        let mut moves = Vec::new();
        for (number, &argument) in block.arguments.iter().enumerate() {
            let parameter = blocks[block.successors[0].index()].parameters[number];
            let (from, to) = (self.register_of(argument)?, self.register_of(parameter)?);
            if from != to {
                moves.push((from, to));
            }
        }
        while !moves.is_empty() {
            let is_safe = |&(_, to): &(PReg, PReg)| moves.iter().all(|&(from, _)| from != to);
            let (from, to) = moves.swap_remove(moves.iter().position(is_safe)?);
            self.add_move(ProgPoint::before(Inst::new(block.instructions.end - 1)), from, to);
        }
        Some(())
    }
}
