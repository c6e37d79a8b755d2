//! Steps that reduce, slide a window, or sort.

use hlojit::ElementType::{self, *};

use super::builder::{Builder, like};
use super::value::{Slack, Trust, TypeFacts, Value, braces, list, others, picked};

/// A reduction whose result does not depend on how it is grouped or ordered.
pub struct Reduction {
    /// The arrays, and then their initial values.
    pub operands: Vec<Value>,
    pub reducer: usize,
    pub trust: Trust,
}

/// One dimension of a sliding window.
#[derive(Clone, Copy)]
pub struct Slide {
    pub size: usize,
    stride: usize,
    padding: [i64; 2],
    base_dilation: usize,
    dilation: usize,
}

impl Slide {
    const NONE: Self = Self { size: 1, stride: 1, padding: [0; 2], base_dilation: 1, dilation: 1 };

    pub fn placements(&self, extent: usize) -> Option<usize> {
        let dilated = (extent * self.base_dilation).saturating_sub(self.base_dilation - 1) as i64;
        let padded = usize::try_from(dilated + self.padding[0] + self.padding[1]).ok()?;
        Some(
            padded
                .checked_sub((self.size - 1) * self.dilation + 1)
                .map_or(0, |room| room / self.stride + 1),
        )
    }
}

/// The fields of a `window` attribute.
pub fn window_text(window: &[Slide]) -> String {
    let field = |name: &str, text: &dyn Fn(&Slide) -> String| {
        format!("{name}={}", list(window.iter().map(text), "x"))
    };
    let fields = [
        field("size", &|slide| slide.size.to_string()),
        field("stride", &|slide| slide.stride.to_string()),
        field("pad", &|slide| list(slide.padding, "_")),
        field("lhs_dilate", &|slide| slide.base_dilation.to_string()),
        field("rhs_dilate", &|slide| slide.dilation.to_string()),
    ];
    list(fields, " ")
}

impl Builder<'_> {
    pub fn slide(&mut self, may_dilate: bool) -> Slide {
        let mut dilation =
            || if may_dilate { self.choose.weighted(&[(10, 1), (2, 2), (1, 3)]) } else { 1 };
        let (base_dilation, dilation) = (dilation(), dilation());
        let edges = [0, 1, 0, 1, 2, 4, -1];
        Slide {
            size: self.choose.pick(&[2, 3, 1, 3, 5]),
            stride: self.choose.weighted(&[(6, 1), (4, 2), (1, 3)]),
            padding: [(); 2].map(|()| self.choose.pick(&edges[..if may_dilate { 7 } else { 5 }])),
            base_dilation,
            dilation,
        }
    }

    pub fn binary_function(&mut self, ty: ElementType, opcode: &str) -> usize {
        let first = usize::from(self.choose.one_in(6));
        self.scalar_function(&[ty, ty], |this, p| {
            vec![this.each(opcode, &[&p[first], &p[1 - first]], Trust::BITS)]
        })
    }

    /// Chooses how to combine up to `terms` elements of `x`.
    pub fn reduction(&mut self, x: &Value, terms: usize) -> Reduction {
        let opcodes: &[&str] = match x.ty {
            Pred => &["or", "and", "xor"],
            ty if ty.is_complex_float() => &["add"],
            ty if ty.is_whole() => {
                &["add", "maximum", "minimum", "add", "multiply", "or", "and", "xor"]
            }
            _ => &["add", "maximum", "add", "minimum"],
        };
        let opcode = self.choose.pick(opcodes);
        let x = if opcode == "add" { self.summable(x, terms) } else { x.clone() };
        let initial = match opcode {
            "maximum" | "minimum"
                if matches!(x.ty, F16 | Bf16 | F32 | F64) && !self.choose.one_in(4) =>
            {
                self.literal(x.ty, if opcode == "maximum" { "-inf" } else { "inf" }, Trust::BITS)
            }
            // These may meet their initial value any number of times.
            "maximum" | "minimum" | "and" | "or" if self.choose.one_in(2) => {
                self.operand(x.ty, &[])
            }
            "and" => {
                let zero = self.splat(x.ty, &[], 0);
                self.each("not", &[&zero], Trust::BITS)
            }
            "multiply" if x.ty != S2 => self.splat(x.ty, &[], 1),
            _ => self.splat(x.ty, &[], 0),
        };
        let either = x.trust.or(initial.trust);
        let trust = if opcode == "add" {
            Trust::sum(terms.max(1) as f64 * x.trust.bound)
        } else {
            either.computed(either.bound)
        };
        Reduction { reducer: self.binary_function(x.ty, opcode), operands: vec![x, initial], trust }
    }

    /// The greatest element with the least index that holds it, as JAX's `argmax` finds them.
    fn argmax(&mut self, x: &Value, dimension: usize) -> Reduction {
        let x = if x.ty.is_complex_float() { self.converted(x, F32) } else { x.clone() };
        let x = if x.ty.is_whole() { x } else { self.tamed(&x, 100.0) };
        let (ty, direction) = (x.ty, self.choose.pick(&["GT", "LT"]));
        let reducer = self.scalar_function(&[ty, S32, ty, S32], |this, p| {
            let (better, equal) =
                (this.compare(&p[0], direction, &p[2]), this.compare(&p[0], "EQ", &p[2]));
            let earlier = this.compare(&p[1], "LT", &p[3]);
            let tie = this.each("and", &[&equal, &earlier], Trust::BITS);
            let wins = this.each("or", &[&better, &tie], Trust::BITS);
            [(better, 0), (wins, 1)]
                .map(|(flag, n)| this.each("select", &[&flag, &p[n], &p[n + 2]], Trust::BITS))
                .to_vec()
        });
        let trust = Trust::sum(x.trust.bound);
        let operands = vec![
            x.clone(),
            self.iota(S32, &x.dims, dimension),
            self.splat(ty, &[], 0),
            self.splat(S32, &[], 0),
        ];
        Reduction { operands, reducer, trust }
    }

    /// Adds the instruction, offers its other results to later steps, and returns the last.
    pub fn apply(
        &mut self,
        reduction: &Reduction,
        opcode: &str,
        dims: &[usize],
        attributes: &str,
    ) -> Value {
        let arrays = &reduction.operands[..reduction.operands.len() / 2];
        let results: Vec<Value> =
            arrays.iter().map(|array| like(array.ty, dims, reduction.trust)).collect();
        let attributes = format!("{attributes}, to_apply=$0");
        let mut results =
            self.variadic(&results, opcode, &reduction.operands, &attributes, &[reduction.reducer]);
        let last = results.pop().expect("a reduction has a result");
        self.scope.pool.extend(results);
        last
    }

    pub fn reduced(&mut self, x: &Value, dimensions: &[usize]) -> Value {
        let reduction = match dimensions.first() {
            Some(&dimension) if self.choose.one_in(6) => self.argmax(x, dimension),
            _ => self.reduction(x, picked(&x.dims, dimensions).iter().product()),
        };
        let dims = picked(&x.dims, &others(x.rank(), dimensions));
        self.apply(&reduction, "reduce", &dims, &format!("dimensions={}", braces(dimensions)))
    }

    pub fn reduced_dimensions(&mut self, rank: usize) -> Vec<usize> {
        if self.choose.one_in(2) { others(rank, &self.choose.subset(rank)) } else { vec![rank - 1] }
    }

    pub fn reduce(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimensions = self.reduced_dimensions(x.rank());
        Some(self.reduced(&x, &dimensions))
    }

    /// Combines each element with reductions of its row, as softmax and normalizations do.
    pub fn normalize(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimensions = self.reduced_dimensions(x.rank());
        self.normalized(x, &dimensions)
    }

    pub fn normalized(&mut self, mut x: Value, dimensions: &[usize]) -> Option<Value> {
        for _ in 0..self.choose.between(1, 2) {
            let totals = self.reduced(&x, dimensions);
            if self.choose.one_in(3) {
                self.scope.pool.push(totals.clone());
            }
            let totals = self.converted(&totals, x.ty);
            let spread = self.broadcast(&totals, &x.dims, &others(x.rank(), dimensions));
            x = self.combined(&x, &spread)?;
        }
        Some(x)
    }

    /// A window that slides along one or two of `dims`, and how many places it has.
    fn window(&mut self, dims: &[usize], may_dilate: bool) -> Option<(Vec<Slide>, Vec<usize>)> {
        let mut window = vec![Slide::NONE; dims.len()];
        for _ in 0..self.choose.between(1, 2) {
            window[self.choose.below(dims.len())] = self.slide(may_dilate);
        }
        let places: Vec<usize> = window
            .iter()
            .zip(dims)
            .map(|(slide, &size)| slide.placements(size))
            .collect::<Option<_>>()?;
        self.fits(&places).then_some((window, places))
    }

    pub fn reduce_window(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let dimension = self.choose.below(x.rank());
        let size = x.dims[dimension];
        let (window, dims) = if size > 0 && self.choose.one_in(3) {
            let (mut window, mut padding) = (vec![Slide::NONE; x.rank()], [0; 2]);
            padding[self.choose.below(2)] = size as i64 - 1;
            window[dimension] = Slide { size, padding, ..Slide::NONE };
            (window, x.dims.clone())
        } else {
            self.window(&x.dims, true)?
        };
        let terms: usize = window.iter().map(|slide| slide.size).product();
        let reduction = if terms < 30 && self.choose.one_in(8) {
            self.argmax(&x, dimension)
        } else {
            self.reduction(&x, terms)
        };
        Some(self.apply(
            &reduction,
            "reduce-window",
            &dims,
            &format!("window={{{}}}", window_text(&window)),
        ))
    }

    pub fn select_and_scatter(&mut self) -> Option<Value> {
        let x = Some(self.pick_array())
            .filter(|x| !x.ty.is_complex_float() && x.ty.exact_limit() > 100.0)?;
        let (window, places) = self.window(&x.dims, false)?;
        let terms: usize = window.iter().map(|slide| slide.size).product();
        let source = self.operand(x.ty, &places);
        let (source, zero) = (self.summable(&source, terms), self.splat(x.ty, &[], 0));
        let direction = self.choose.pick(&["GE", "LE", "GT"]);
        let select =
            self.scalar_function(&[x.ty; 2], |this, p| vec![this.compare(&p[0], direction, &p[1])]);
        let callees = [select, self.binary_function(x.ty, "add")];
        let result = like(x.ty, &x.dims, Trust::sum(terms as f64 * source.trust.bound));
        let attributes = format!("window={{{}}}, select=$0, scatter=$1", window_text(&window));
        self.variadic(&[result], "select-and-scatter", &[x, source, zero], &attributes, &callees)
            .pop()
    }

    /// A value with a strict weak order, and what its comparisons must add to their direction.
    fn sortable(&mut self) -> Option<(Value, &'static str)> {
        let x =
            Some(self.pick_array()).filter(|x| !x.ty.is_complex_float() && x.count() < 50_000)?;
        Some(match x.trust.slack {
            _ if x.ty.is_whole() => (x, ""),
            Slack::None if self.choose.one_in(2) => (x, ", type=TOTALORDER"),
            _ => (self.tamed(&x, 100.0), ""),
        })
    }

    pub fn sort(&mut self) -> Option<Value> {
        let (keys, order) = self.sortable()?;
        let dimension = keys.rank() - 1 - self.choose.below(keys.rank());
        let mut arrays = vec![keys.clone()];
        if self.choose.one_in(2) {
            arrays.push(self.iota(S32, &keys.dims, dimension));
        }
        if self.choose.one_in(3) {
            let ty = self.any_type();
            arrays.push(self.operand(ty, &keys.dims));
        }
        let types: Vec<ElementType> = arrays.iter().flat_map(|array| [array.ty; 2]).collect();
        let direction = format!("{}{order}", self.choose.pick(&["LT", "GT"]));
        let breaks_ties = types.get(2) == Some(&S32) && self.choose.one_in(3);
        let comparator = self.scalar_function(&types, |this, p| {
            let mut before = this.compare(&p[0], &direction, &p[1]);
            if breaks_ties {
                let (equal, later) = (
                    this.compare(&p[0], &format!("EQ{order}"), &p[1]),
                    this.compare(&p[2], "GT", &p[3]),
                );
                let tie = this.each("and", &[&equal, &later], Trust::BITS);
                before = this.each("or", &[&before, &tie], Trust::BITS);
            }
            vec![before]
        });
        let attributes = format!("dimensions={{{dimension}}}, is_stable=true, to_apply=$0");
        let mut results = self.variadic(&arrays, "sort", &arrays, &attributes, &[comparator]);
        let last = results.pop();
        self.scope.pool.extend(results);
        last
    }

    pub fn top_k(&mut self) -> Option<Value> {
        let x = self.sortable().map(|(x, _)| x).filter(|x| x.ty != Pred)?;
        let x = self.settled(&x, Slack::None);
        let mut dims = x.dims.clone();
        let k = dims.pop().map(|length| self.choose.size(length).min(length))?;
        dims.push(k);
        let (opcode, attributes) = match self.choose.below(4) {
            3 => ("custom-call", r#"custom_call_target="TopK""#.to_owned()),
            choice => ("topk", format!("k={k}, largest={}", choice < 2)),
        };
        let results = [like(x.ty, &dims, x.trust), like(S32, &dims, Trust::BITS)];
        let mut results = self.variadic(&results, opcode, &[x], &attributes, &[]);
        let indices = results.pop();
        self.scope.pool.extend(results);
        indices
    }
}
