//! Steps that gather and scatter.

use hlojit::ElementType::S32;

use super::builder::{Builder, like};
use super::value::{Trust, TypeFacts, Value, braces, list, others, picked};

impl Builder<'_> {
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
