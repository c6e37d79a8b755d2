//! Steps that move elements.

use hlojit::ElementType::S32;

use super::builder::{Builder, like};
use super::value::{Trust, TypeFacts, Value, braces, list, others, picked};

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
        let x = self.pick_array();
        let mut order = self.choose.permutation(x.rank());
        order.reverse();
        Some(self.transposed(&x, &order))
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
    fn portion(&mut self, size: usize) -> usize {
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

    /// Chooses the windows of a gather from `dims`, or of a scatter into them.
    fn windows(&mut self, dims: &[usize]) -> Option<Windows> {
        let mut roles = self.choose.permutation(dims.len());
        let batching = if roles.len() > 1 && self.choose.one_in(4) {
            roles.split_off(roles.len() - 1)
        } else {
            Vec::new()
        };
        let indexed = roles[..self.choose.between(1, roles.len().min(3))].to_vec();
        let mut sizes: Vec<usize> = dims.iter().map(|&size| self.portion(size)).collect();
        for &d in indexed.iter().chain(&batching) {
            sizes[d] =
                if batching.contains(&d) || !self.choose.one_in(3) { 1 } else { sizes[d].min(5) };
        }
        let collapsed: Vec<usize> = others(dims.len(), &batching)
            .into_iter()
            .filter(|&d| sizes[d] == 1 && !self.choose.one_in(4))
            .collect();
        let window = picked(&sizes, &others(dims.len(), &[&collapsed[..], &batching].concat()));

        let room =
            self.elements / sizes.iter().chain(&picked(dims, &batching)).product::<usize>().max(1);
        let rank = self.choose.pick(&[1, 1, 2, 0]);
        let mut batch = self.choose.dims(rank, room);
        let batching_at = self.choose.between(0, batch.len());
        batch.splice(batching_at..batching_at, picked(dims, &batching));
        let vector_dim =
            if self.choose.one_in(4) { self.choose.between(0, batch.len()) } else { batch.len() };
        let mut index_dims = batch.clone();
        if indexed.len() > 1 || vector_dim < batch.len() || !self.choose.one_in(3) {
            index_dims.insert(vector_dim, indexed.len());
        }

        let window_dims = self.choose.subset_of_size(batch.len() + window.len(), window.len());
        let (mut batch, mut window) = (batch.into_iter(), window.into_iter());
        let size = |d| if window_dims.contains(&d) { window.next() } else { batch.next() };
        let all_dims: Vec<usize> = (0..).map_while(size).collect();
        if dims.contains(&0) || !self.fits(&all_dims) {
            return None;
        }
        let (ty, extent) = (self.index_type(), indexed.iter().map(|&d| dims[d] - sizes[d]).min()?);
        let indices = self.indices(ty, &index_dims, extent);
        let indices_batching =
            batching.iter().map(|_| batching_at + usize::from(batching_at >= vector_dim)).collect();
        Some(Windows {
            indices,
            vector_dim,
            sizes,
            dims: all_dims,
            lists: [window_dims, collapsed, indexed, batching, indices_batching],
        })
    }

    pub fn gather(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let windows = self.windows(&x.dims)?;
        let names = [
            "offset_dims",
            "collapsed_slice_dims",
            "start_index_map",
            "operand_batching_dims",
            "start_indices_batching_dims",
        ];
        let attributes =
            format!("{}, slice_sizes={}", windows.attributes(names), braces(&windows.sizes));
        Some(self.moved(&windows.dims, "gather", &[&x, &windows.indices], &attributes))
    }

    pub fn scattered(&mut self, x: &Value) -> Option<Value> {
        let windows = self.windows(&x.dims)?;
        let mut updates = self.operand(x.ty, &windows.dims);
        let terms = windows.indices.count().max(1) as f64;
        let room = (x.ty.exact_limit() - x.trust.bound) / terms;
        let opcode = match self.choose.pick(&["replace", "add", "add", "maximum", "subtract"]) {
            "add" | "subtract" if x.ty.exact_limit() == 1.0 || !x.ty.is_whole() && room < 1.0 => {
                "replace"
            }
            "maximum" if x.ty.is_complex_float() => "replace",
            opcode => opcode,
        };
        let mut trust = x.trust.or(updates.trust);
        trust = trust.computed(trust.bound);
        if matches!(opcode, "add" | "subtract") && !x.ty.is_whole() {
            updates = self.tamed(&updates, room);
            trust = Trust::sum(x.trust.bound + terms * updates.trust.bound);
        }
        // A second array sometimes counts the updates of each element.
        let counts = self
            .choose
            .one_in(6)
            .then(|| (self.operand(S32, &x.dims), self.operand(S32, &windows.dims)));
        let types = if counts.is_some() { vec![x.ty, S32] } else { vec![x.ty] };
        let combiner = self.scalar_function(&types.repeat(2), |this, p| {
            let (old, new) = p.split_at(p.len() / 2);
            let first = if opcode == "replace" {
                new[0].clone()
            } else {
                this.each(opcode, &[&old[0], &new[0]], trust)
            };
            let second = old.get(1).map(|count| this.each("add", &[count, &new[1]], trust));
            [first].into_iter().chain(second).collect()
        });
        let (totals, increments) = counts.unzip();
        let operands =
            [Some(x.clone()), totals, Some(windows.indices.clone()), Some(updates), increments];
        let results: Vec<Value> = types.iter().map(|&ty| like(ty, &x.dims, trust)).collect();
        let names = [
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
        ];
        let attributes = format!("{}, to_apply=$0", windows.attributes(names));
        let operands: Vec<Value> = operands.into_iter().flatten().collect();
        let mut results = self.variadic(&results, "scatter", &operands, &attributes, &[combiner]);
        self.scope.pool.extend(results.drain(1..));
        results.pop()
    }

    pub fn scatter(&mut self) -> Option<Value> {
        let x = self.pick_array();
        self.scattered(&x)
    }
}

struct Windows {
    indices: Value,
    vector_dim: usize,
    sizes: Vec<usize>,
    /// The dimensions of a gather's result, or of a scatter's updates.
    dims: Vec<usize>,
    /// Window, collapsed, indexed and batching dimensions, and the indices' batching ones.
    lists: [Vec<usize>; 5],
}

impl Windows {
    fn attributes(&self, names: [&str; 5]) -> String {
        let count = if self.lists[3].is_empty() { 3 } else { 5 };
        let lists = names
            .iter()
            .zip(&self.lists)
            .map(|(name, numbers)| format!("{name}={}", braces(numbers)));
        format!("{}, index_vector_dim={}", list(lists.take(count), ", "), self.vector_dim)
    }
}
