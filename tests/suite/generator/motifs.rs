//! Steps that aim at one part of the compiler each, where steps drawn at random would seldom meet.

use hlojit::ElementType::*;

use super::Step;
use super::builder::{Builder, like};
use super::data::Data;
use super::value::{Trust, Value, braces, list};

/// The simplifier has a rule for most pairs of these.
const MOVES: [(usize, Step); 10] = [
    (4, |b| b.any_transpose()),
    (4, |b| b.strided_slice()),
    (2, |b| b.any_reshape()),
    (2, |b| b.any_broadcast()),
    (2, |b| b.pad()),
    (2, |b| b.reverse()),
    (1, |b| b.concatenate()),
    (1, |b| b.split_and_join()),
    (1, |b| b.dynamic_slice()),
    (1, |b| b.slice()),
];

impl Builder<'_> {
    /// Moves of one or two kinds, each on the last one's result, on elements that mostly differ.
    pub fn chain_of_moves(&mut self) -> Option<Value> {
        // Equal sizes let dimensions be mixed up without the verifier noticing.
        let shapes: [&[usize]; 8] =
            [&[4; 3], &[3; 4], &[9; 2], &[5; 3], &[40], &[3, 1, 14], &[12, 7], &[2, 5, 6]];
        let dims = self.choose.pick(&shapes);
        let mut x = self.input(S32, dims, Data::Between(-999, 999));
        let kinds = [(); 2].map(|()| self.choose.weighted(&MOVES));
        let elements = std::mem::replace(&mut self.elements, 300);
        for _ in 0..self.choose.between(2, 4) {
            self.scope.next_pick = Some(x.clone());
            x = kinds[usize::from(self.choose.one_in(3))](self).unwrap_or(x);
        }
        self.elements = elements;
        self.output(x.clone());
        self.fits(&x.dims).then_some(x)
    }

    fn strided_slice(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let range = |&size: &usize| {
            let (start, stride) = (self.choose.below(size.min(3)), self.choose.between(1, 2));
            ((size - start).div_ceil(stride), format!("[{start}:{size}:{stride}]"))
        };
        let (dims, ranges): (Vec<_>, Vec<_>) = x.dims.iter().map(range).unzip();
        Some(self.moved(&dims, "slice", &[&x], &format!("slice={{{}}}", list(ranges, ", "))))
    }

    /// The same elements at other places, so that a kernel cannot overwrite `x` as it reads it.
    pub fn displaced(&mut self, x: &Value) -> Value {
        let along = self.choose.below(x.rank());
        let twin = (0..x.rank()).find(|&other| other != along && x.dims[other] == x.dims[along]);
        match (self.choose.below(3), twin) {
            (0, Some(twin)) => {
                let mut order = Vec::from_iter(0..x.rank());
                order.swap(along, twin);
                self.transposed(x, &order)
            }
            (1, _) if x.dims[along] > 0 => {
                let shift = self.choose.pick(&["1_-1", "-1_1"]);
                let edges = (0..x.rank()).map(|d| if d == along { shift } else { "0_0" });
                let zero = self.splat(x.ty, &[], 0);
                self.moved(&x.dims, "pad", &[x, &zero], &format!("padding={}", list(edges, "x")))
            }
            _ => self.moved(&x.dims, "reverse", &[x], &format!("dimensions={}", braces(&[along]))),
        }
    }

    /// One operation on extreme floats, with each constant that might be taken for its identity.
    pub fn special_constants(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[F32, F64]);
        let x = self.input(ty, &[300], Data::Edges);
        let opcodes = ["add", "subtract", "multiply", "divide", "maximum", "minimum"];
        let opcode = self.choose.pick(&opcodes);
        for text in ["0", "-0", "1", "-1", "inf", "-inf"] {
            let scalar = self.literal(ty, text, Trust::BITS);
            let constant = self.broadcast(&scalar, &x.dims, &[]);
            let result = self.each(opcode, &[&x, &constant], x.trust.computed(f64::INFINITY));
            self.output(result);
        }
        None
    }

    /// A loop that adds to an array, and whose other results are dead.
    pub fn accumulation(&mut self) -> Option<Value> {
        // The greater size makes groups of several tiles.
        let (rank, elements) =
            self.choose.weighted(&[(1, (1, 60)), (1, (2, 60)), (1, (2, 400)), (1, (2, 30_000))]);
        let dims = self.choose.dims(rank, elements);
        let [total, step] = [(); 2].map(|()| self.input(S32, &dims, Data::Between(-99, 99)));
        // Unlike an argument, a computed value has memory that the loop's temporaries could take.
        let step = self.combined_by("multiply", &step, &total)?;
        let invariants = vec![like(S32, &dims, Trust::BITS); 2];
        let body = |this: &mut Self, state: &[Value]| {
            let mut total = state[0].clone();
            if this.choose.one_in(2) {
                total = this.each("add", &[&total, &state[1]], Trust::BITS);
            }
            for _ in 0..this.choose.between(1, 2) {
                let term = this.term(&total);
                let term = this.converted(&term, S32);
                let term = this.fitted(&term, &dims);
                total = this.each("add", &[&total, &term], Trust::BITS);
            }
            // A state that rotates has its buffers swapped.
            match this.choose.below(6) {
                3 => vec![total.clone(), total],
                4 => vec![total, state[0].clone()],
                5 => vec![state[1].clone(), total],
                _ => vec![total, state[1].clone()],
            }
        };
        self.at_size(elements, |this| this.looped(vec![total, step], invariants, body))
    }

    /// Something for a loop's body to add to `total`.
    fn term(&mut self, total: &Value) -> Value {
        match self.choose.below(10) {
            0 => self.scope.counter.clone().expect("this is a loop's body"),
            1 => self.unrepeatable(),
            2 => self.displaced(total),
            // Nothing fuses through a call, so its operand and its result take memory.
            3 | 4 => self.mirrored(total.clone()).unwrap_or(total.clone()),
            // A product can add itself to the total, unless it still has to read that.
            8 | 9 if total.rank() == 2 => {
                let terms = self.choose.pick(&[total.dims[1], 3, 17, 300]);
                let lhs = self.fitted(total, &[total.dims[0], terms]);
                let rhs = self.fitted(total, &[terms, total.dims[1]]);
                let attributes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
                self.op((S32, &total.dims, Trust::BITS), "dot", &[&lhs, &rhs], attributes)
            }
            // One kernel of a group reads other rows, and the next overwrites its own.
            _ => {
                let (moved, last) = (self.displaced(total), total.rank() - 1);
                let rows = self.reduced(&moved, &[last]);
                self.broadcast(&rows, &total.dims, &Vec::from_iter(0..last))
            }
        }
    }

    /// A scalar that differs each time, though its operands are constants.
    fn unrepeatable(&mut self) -> Value {
        let [least, limit] = [0, 1000].map(|number| self.splat(S32, &[], number));
        if self.program.is_replicated() || self.choose.one_in(2) {
            return self.moved(&[], "rng", &[&least, &limit], "distribution=rng_uniform");
        }
        self.history(&limit)
    }
}
