//! Steps that move elements.

use hlojit::ElementType::S32;

use super::builder::Builder;
use super::value::{TypeFacts, Value, braces, list, others};

impl Builder<'_> {
    pub fn any_broadcast(&mut self) -> Option<Value> {
        let x = self.pick();
        let rank = x.rank() + self.choose.between(1, 2);
        let dimensions = match self.choose.one_in(6) {
            true => self.choose.permutation(rank)[..x.rank()].to_vec(),
            false => self.choose.subset_of_size(rank, x.rank()),
        };
        let mut added = self.choose.dims(rank - x.rank(), 2 * self.elements / x.count().max(1));
        let size = |d| {
            dimensions
                .iter()
                .position(|&own| own == d)
                .map_or_else(|| added.remove(0), |own| x.dims[own])
        };
        let dims: Vec<usize> = (0..rank).map(size).collect();
        self.fits(&dims).then(|| self.broadcast(&x, &dims, &dimensions))
    }

    /// Other dimensions for as many elements: some merged or split, or all drawn anew.
    fn regrouped(&mut self, dims: &[usize]) -> Vec<usize> {
        let mut dims =
            if self.choose.one_in(4) { vec![dims.iter().product()] } else { dims.to_vec() };
        for _ in 0..self.choose.between(1, 2) {
            let at = self.choose.below(dims.len());
            match self.choose.below(5) {
                0 | 1 if at + 1 < dims.len() => dims[at] *= dims.remove(at + 1),
                4 => dims.insert(at, 1),
                _ if !dims.is_empty() && dims[at] > 1 => {
                    let divisors: Vec<usize> =
                        (2..=dims[at].min(600)).filter(|d| dims[at] % d == 0).collect();
                    let divisor = if divisors.is_empty() { 1 } else { self.choose.pick(&divisors) };
                    dims[at] /= divisor;
                    dims.insert(at + self.choose.below(2), divisor);
                }
                _ => dims.retain(|&size| size != 1),
            }
        }
        dims
    }

    pub fn any_reshape(&mut self) -> Option<Value> {
        let x = self.pick();
        let dims = self.regrouped(&x.dims);
        self.fits(&dims).then(|| self.reshape(&x, &dims))
    }

    pub fn any_transpose(&mut self) -> Option<Value> {
        let mut x = self.pick_array();
        for _ in 0..self.choose.between(1, 2) {
            let mut order = self.choose.permutation(x.rank());
            order.reverse();
            x = self.transposed(&x, &order);
        }
        Some(x)
    }

    pub fn bitcast(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dims = Some(self.regrouped(&x.dims)).filter(|dims| self.fits(dims))?;
        let copy = self.moved(&x.dims, "copy", &[&x], "");
        let result = self.moved(&dims, "bitcast", &[&copy], "");
        for value in [&copy, &result].into_iter().filter(|value| value.rank() > 0) {
            let layout = self.choose.permutation(value.rank());
            self.set_layout(value, &layout);
        }
        Some(result)
    }

    pub fn reverse(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimensions = others(x.rank(), &self.choose.subset(x.rank()));
        Some(self.moved(&x.dims, "reverse", &[&x], &format!("dimensions={}", braces(&dimensions))))
    }

    /// How much of `size` elements to take: all, nearly all, one, or any number.
    pub fn portion(&mut self, size: usize) -> usize {
        match self.choose.below(6) {
            0..=2 => size,
            3 => size - self.choose.between(0, size.min(3)).min(size.saturating_sub(1)),
            4 => size.min(1),
            _ => self.choose.between(size.min(1), size),
        }
    }

    pub fn sliced(&mut self, x: &Value, may_stride: bool) -> Value {
        let (mut dims, mut ranges) = (Vec::new(), Vec::new());
        for &size in &x.dims {
            let span = self.portion(size);
            let start = self.choose.between(0, size - span);
            let stride = if may_stride {
                self.choose.weighted(&[(9, 1), (2, 2), (1, 3), (1, 5)])
            } else {
                1
            };
            dims.push(span.div_ceil(stride));
            ranges.push(format!("[{start}:{}:{stride}]", start + span));
        }
        self.moved(&dims, "slice", &[x], &format!("slice={{{}}}", list(ranges, ", ")))
    }

    pub fn slice(&mut self) -> Option<Value> {
        let x = self.pick_array();
        Some(self.sliced(&x, true))
    }

    pub fn pad(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let (mut dims, mut padding) = (Vec::new(), Vec::new());
        for &size in &x.dims {
            let [low, high] = [(); 2].map(|()| self.choose.pick(&[0, 0, 0, 1, 1, 2, 3, 9, -1, -2]));
            let interior = self.choose.weighted(&[(10, 0), (2, 1), (1, 2)]);
            dims.push(
                usize::try_from(low + high + (size + size.saturating_sub(1) * interior) as i64)
                    .ok()?,
            );
            padding.push(format!("{low}_{high}_{interior}"));
        }
        let filler = self.operand(x.ty, &[]);
        let result = (x.ty, &dims[..], x.trust.or(filler.trust));
        self.fits(&dims).then(|| {
            self.op(result, "pad", &[&x, &filler], &format!("padding={}", list(padding, "x")))
        })
    }

    pub fn concatenate(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimension = self.choose.below(x.rank());
        let mut parts = vec![x.clone()];
        for _ in 0..self.choose.weighted(&[(6, 1), (3, 2), (1, 5)]) {
            let mut dims = x.dims.clone();
            dims[dimension] = self.portion(dims[dimension]);
            let part = if self.choose.one_in(2) {
                self.fitted(&x, &dims)
            } else {
                self.operand(x.ty, &dims)
            };
            parts.insert(self.choose.between(0, parts.len()), part);
        }
        let mut dims = x.dims.clone();
        dims[dimension] = parts.iter().map(|part| part.dims[dimension]).sum();
        let result =
            (x.ty, &dims[..], parts.iter().fold(x.trust, |trust, part| trust.or(part.trust)));
        let attributes = format!("dimensions={{{dimension}}}");
        self.fits(&dims)
            .then(|| self.op(result, "concatenate", &Vec::from_iter(&parts), &attributes))
    }

    /// Cuts a value into pieces, changes some, and joins them again in order, rolled or reversed.
    pub fn split_and_join(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimension = self.choose.below(x.rank());
        let size = x.dims[dimension];
        let mut cuts = vec![0, size];
        cuts.extend((0..self.choose.between(1, 3)).map(|_| self.choose.between(0, size)));
        cuts.sort_unstable();
        let mut pieces = Vec::new();
        for cut in cuts.windows(2) {
            let mut ranges: Vec<_> = x.dims.iter().map(|size| format!("[0:{size}]")).collect();
            let mut dims = x.dims.clone();
            (ranges[dimension], dims[dimension]) =
                (format!("[{}:{}]", cut[0], cut[1]), cut[1] - cut[0]);
            let piece =
                self.moved(&dims, "slice", &[&x], &format!("slice={{{}}}", list(ranges, ", ")));
            let changed = self.choose.one_in(4).then(|| self.combined(&piece, &piece));
            pieces.push(changed.flatten().unwrap_or(piece));
        }
        match self.choose.below(3) {
            0 => {}
            1 => pieces.rotate_left(1),
            _ => pieces.reverse(),
        }
        let trust = pieces.iter().fold(x.trust, |trust, piece| trust.or(piece.trust));
        let attributes = format!("dimensions={{{dimension}}}");
        Some(self.op((x.ty, &x.dims, trust), "concatenate", &Vec::from_iter(&pieces), &attributes))
    }

    pub fn any_iota(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimension = self.choose.below(x.rank());
        let ty = if x.ty.exact_limit() > x.dims[dimension].max(1) as f64 { x.ty } else { S32 };
        Some(self.iota(ty, &x.dims, dimension))
    }

    fn starts(&mut self, dims: &[usize], sizes: &[usize]) -> Vec<Value> {
        let ty = self.index_type();
        dims.iter()
            .zip(sizes)
            .map(|(&extent, &size)| self.indices(ty, &[], extent - size))
            .collect()
    }

    fn dynamically_sliced(&mut self, x: &Value) -> Value {
        let sizes: Vec<usize> = x.dims.iter().map(|&size| self.portion(size)).collect();
        let starts = self.starts(&x.dims, &sizes);
        let operands: Vec<&Value> = [x].into_iter().chain(&starts).collect();
        self.moved(
            &sizes,
            "dynamic-slice",
            &operands,
            &format!("dynamic_slice_sizes={}", braces(&sizes)),
        )
    }

    pub fn dynamic_slice(&mut self) -> Option<Value> {
        let x = self.pick_array();
        Some(self.dynamically_sliced(&x))
    }

    /// Overwrites a part of `x`, often with something computed from another part.
    pub fn updated(&mut self, x: &Value) -> Value {
        let mut update = match self.choose.below(4) {
            0 => self.dynamically_sliced(x),
            1 => self.sliced(x, false),
            _ => {
                let sizes: Vec<usize> = x.dims.iter().map(|&size| self.portion(size)).collect();
                self.operand(x.ty, &sizes)
            }
        };
        if self.choose.one_in(2) {
            let other = self.operand(x.ty, &update.dims);
            update = self.combined(&update, &other).unwrap_or(update);
        }
        if x.trust.bound.is_finite() {
            update = self.tamed(&update, x.trust.bound.max(1.0));
        }
        let starts = self.starts(&x.dims, &update.dims);
        let operands: Vec<&Value> = [x, &update].into_iter().chain(&starts).collect();
        self.op((x.ty, &x.dims, x.trust.or(update.trust)), "dynamic-update-slice", &operands, "")
    }

    pub fn dynamic_update_slice(&mut self) -> Option<Value> {
        let x = self.pick_array();
        Some(self.updated(&x))
    }
}
