//! Long accumulations of each form and type, on both back ends, beside a wider reference.
//!
//! The other programs add whole numbers, which are exact in any order and so hide drift. Here a few
//! fractions of one sign repeat, so that rounding errors pile up instead of cancelling. The array
//! holds several lines of such terms, and every result is the sum of some range of one line.

use std::ops::Range;

use hlojit::ElementType::{self, Bf16, C64, C128, F8E5M2, F16, F32, F64};
use hlojit::{ArrayLiteral, HloModule, HloRunner, Literal};
use num_complex::Complex64;

use super::Finding;
use super::choices::Choices;
use crate::support::{Slack, difference, interpreter, jits, run_guarded};

/// The relative error that a sum in `f32` may have.
const F32_TOLERANCE: f64 = 1e-5;

/// What products multiply every term by. It is exact in every type.
const WEIGHT: f64 = 0.75;

/// An initial value that would show if it were used twice, or not at all.
const INITIAL: f64 = 24.0;

/// Each line is the first one times a power of two, and so many lines differ.
const SCALES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Reduce,
    /// Over two dimensions, with the lines between them.
    ReduceTwice,
    Window,
    Scan,
    ReverseScan,
    Dot,
    BatchedDot,
    /// A convolution whose window is as long as the line.
    LongFilter,
    ManyChannels,
    Depthwise,
    /// The gradient of a depthwise convolution's weights, which has groups of the batch.
    WeightGradient,
    BatchNorm,
}

/// How a reduction spells its sum.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reducer {
    Add,
    /// Scalar arithmetic that the compiler does not know for a sum.
    Own,
    /// Beside the sum, it hashes the terms' positions, which shows their order.
    Variadic,
    /// It has arrays inside, and so cannot be part of a kernel.
    WithArrays,
}

#[derive(Debug)]
struct Accumulation {
    form: Form,
    reducer: Reducer,
    ty: ElementType,
    length: usize,
    lines: usize,
    /// Whether a line's terms are adjacent in memory.
    is_by_rows: bool,
    /// The columns of a dot, or the output features of a convolution.
    columns: usize,
    /// The terms that repeat along the first line.
    pattern: Vec<f64>,
}

/// The terms of one result.
struct Span {
    line: usize,
    positions: Range<usize>,
}

/// Runs the accumulation that any bytes describe. It has at most about `elements` terms in all.
pub fn check_accumulation(bytes: &[u8], elements: usize) -> Result<(), Finding> {
    let accumulation = Accumulation::choose(&mut Choices::new(bytes), elements);
    let (dims, spans) = accumulation.results();
    let text = accumulation.text(&dims);
    let failed = |how: String| Finding(format!("{how}\nin {accumulation:?}\n{text}"));
    let module = HloModule::parse(&text).map_err(|error| failed(error.to_string()))?;
    let (argument, terms) = accumulation.argument();
    let expected = accumulation.expected(&terms, &dims, &spans);
    let slack = Slack::Error { relative: accumulation.tolerance(), absolute: 0.0 };

    let arguments = [Literal::from(argument)];
    for (name, options) in jits().chain([("interpreter".to_owned(), interpreter())]) {
        let failed = |how: String| failed(format!("{name}: {how}"));
        let run = |threads| {
            run_guarded(&module, &arguments, options.clone().with_threads(threads))
                .map_err(|error| failed(error.to_string()))
        };
        let result = run(1)?;
        for (expected, actual) in expected.iter().zip(result.leaves()) {
            difference(expected, actual, slack).map_or(Ok(()), |how| Err(failed(how)))?;
        }
        if name != "interpreter" && run(3)? != result {
            return Err(failed("three threads give other bits than one".to_owned()));
        }
    }
    Ok(())
}

impl Accumulation {
    fn choose(choose: &mut Choices<'_>, elements: usize) -> Self {
        use Form::*;
        let form = choose.weighted(&[
            (4, Reduce),
            (2, ReduceTwice),
            (3, Window),
            (3, Scan),
            (3, ReverseScan),
            (5, Dot),
            (2, BatchedDot),
            (1, LongFilter),
            (1, ManyChannels),
            (1, Depthwise),
            (1, WeightGradient),
            (1, BatchNorm),
        ]);
        let mut reducer = Reducer::Add;
        if matches!(form, Reduce | ReduceTwice | Window | Scan | ReverseScan) {
            reducer = choose.pick(&[reducer, Reducer::Own, Reducer::Variadic, Reducer::WithArrays]);
        }
        let ty = match choose.pick(&[F32, F64, F32, Bf16, F16, C64, C128, F8E5M2]) {
            C64 | C128 if form == BatchNorm => F32,
            // Two bits are too few for a tree that rounds at each level.
            F8E5M2 if reducer == Reducer::WithArrays => Bf16,
            ty => ty,
        };
        let (lines, columns) = (choose.pick(&[1, 2, 3, 5, 9]), choose.pick(&[1, 2, 5, 17]));
        // The interpreter calls a reducer with arrays once for each element, which is slow.
        let mut longest = elements / lines / if reducer == Reducer::WithArrays { 8 } else { 1 };
        if matches!(ty, F16 | F8E5M2) {
            longest = longest.min(40_000);
        }
        let longest = (longest >> choose.weighted(&[(4, 0), (1, 2), (1, 5)])).max(40);
        let mut length = choose.between(longest / 2, longest);
        if form == ReduceTwice || choose.one_in(3) {
            length = length.next_multiple_of(choose.pick(&[20, 1280]));
        }
        let mut pattern = vec![0.1];
        if choose.one_in(2) {
            let period = choose.pick(&[1, 3, 7]);
            pattern = (0..period).map(|_| choose.between(10, 250) as f64 / 1000.0).collect();
        }
        Self { form, reducer, ty, length, lines, is_by_rows: choose.one_in(2), columns, pattern }
    }

    /// Orders two things as the array orders its lines and their terms.
    fn ordered<T>(&self, of_lines: T, of_terms: T) -> [T; 2] {
        if self.is_by_rows { [of_lines, of_terms] } else { [of_terms, of_lines] }
    }

    /// The line and the position of each element of an array with `length` positions in a line.
    fn elements(&self, length: usize) -> impl Iterator<Item = (usize, usize)> {
        let (lines, is_by_rows) = (self.lines, self.is_by_rows);
        (0..lines * length).map(move |at| match is_by_rows {
            true => (at / length, at % length),
            false => (at % lines, at / lines),
        })
    }

    /// The dimensions of the result, and the terms of each of its elements.
    fn results(&self) -> (Vec<usize>, Vec<Span>) {
        let Self { length, lines, columns, .. } = *self;
        let sliding = |places: usize, range: &dyn Fn(usize) -> Range<usize>| {
            let span = |(line, place)| Span { line, positions: range(place) };
            (self.ordered(lines, places).to_vec(), self.elements(places).map(span).collect())
        };
        let dims = match self.form {
            Form::Window => {
                return sliding(4, &|at| at.saturating_sub(2)..length.min(length + at - 2));
            }
            Form::Scan => return sliding(length, &|at| 0..at + 1),
            Form::ReverseScan => return sliding(length, &|at| at..length),
            Form::Reduce | Form::ReduceTwice | Form::BatchNorm => vec![lines],
            Form::Dot | Form::BatchedDot => vec![lines, columns],
            Form::LongFilter | Form::ManyChannels => vec![lines, columns, 1],
            Form::Depthwise | Form::WeightGradient => vec![1, lines, 1],
        };
        let count: usize = dims.iter().product();
        let span = |at: usize| Span { line: at / (count / lines), positions: 0..length };
        (dims, (0..count).map(span).collect())
    }

    fn text(&self, result_dims: &[usize]) -> String {
        let Self { ty, length, lines, columns, .. } = *self;
        let joined = |separator: &str, of_lines: String, of_terms: String| {
            self.ordered(of_lines, of_terms).join(separator)
        };
        let dims = joined(",", lines.to_string(), length.to_string());
        let [line_axis, term_axis] = self.ordered(0, 1);
        let result = format!("{result_dims:?}").replace(' ', "");
        let number = |value: f64| match ty {
            C64 | C128 => format!("{ty}[] constant(({value}, 0))"),
            _ => format!("{ty}[] constant({value})"),
        };
        let weights = |dims: String| format!("w = {ty}[{dims}] broadcast(weight), dimensions={{}}");
        let window = |low: usize, high: usize| {
            let size = joined("x", "1".into(), length.to_string());
            let pad = joined("x", "0_0".into(), format!("{low}_{high}"));
            self.reduction(
                "reduce-window",
                "",
                &result,
                &format!("window={{size={size} pad={pad}}}"),
            )
        };
        // `labels` names the dimension of the lines, that of the terms, and a third of size 1.
        let convolution = |labels: [char; 3], kernel: String, taps: usize, groups: String| {
            let input = joined("", labels[0].into(), labels[1].into());
            format!(
                "{}\n image = {ty}[{dims},1] reshape(x)
                 ROOT y = {ty}{result} convolution(image, w), window={{size={taps}}},
                   dim_labels={input}{}_0io->bf0{groups}",
                weights(kernel),
                labels[2]
            )
        };
        let body = match self.form {
            Form::Reduce => {
                self.reduction("reduce", "", &result, &format!("dimensions={{{term_axis}}}"))
            }
            Form::ReduceTwice => self.reduction("reduce", "_apart", &result, "dimensions={0,2}"),
            Form::Window => window(2, 1),
            Form::Scan => window(length - 1, 0),
            Form::ReverseScan => window(0, length - 1),
            Form::Dot => format!(
                "{}\n ROOT y = {ty}{result} dot(x, w), lhs_contracting_dims={{{term_axis}}},
                   rhs_contracting_dims={{0}}",
                weights(format!("{length},{columns}"))
            ),
            Form::BatchedDot => format!(
                "{}\n ROOT y = {ty}{result} dot(x, w), lhs_contracting_dims={{{term_axis}}},
                   rhs_contracting_dims={{2}}, lhs_batch_dims={{{line_axis}}}, rhs_batch_dims={{0}}",
                weights(format!("{lines},{columns},{length}"))
            ),
            Form::LongFilter => {
                convolution(['b', '0', 'f'], format!("{length},1,{columns}"), length, String::new())
            }
            Form::ManyChannels => {
                convolution(['b', 'f', '0'], format!("1,{length},{columns}"), 1, String::new())
            }
            Form::Depthwise | Form::WeightGradient => {
                let (labels, kind) = match self.form {
                    Form::Depthwise => (['f', '0', 'b'], "feature"),
                    _ => (['b', '0', 'f'], "batch"),
                };
                let groups = format!(", {kind}_group_count={lines}");
                convolution(labels, format!("{length},1,{lines}"), length, groups)
            }
            Form::BatchNorm => format!(
                "{}\n all = ({ty}[{dims}], {ty}{result}, {ty}{result}) batch-norm-training(x, w, w),
                   epsilon=0.001, feature_index={line_axis}
                 ROOT mean = {ty}{result} get-tuple-element(all), index=1",
                weights(lines.to_string())
            ),
        };
        format!(
            "{}\nENTRY main {{\n x = {ty}[{dims}] parameter(0)\n weight = {}\n initial = {}\n {body}\n}}",
            self.reducer_text(&number(0.0)),
            number(WEIGHT),
            number(INITIAL)
        )
    }

    /// Instructions that apply the reducer to `x`, or to `x_apart` if that is the `suffix`.
    fn reduction(&self, opcode: &str, suffix: &str, result: &str, attributes: &str) -> String {
        let Self { ty, length, lines, .. } = *self;
        let [[outer, inner], [_, term_axis]] = [self.ordered(lines, length), self.ordered(0, 1)];
        let mut text = format!(
            "three = u32[] constant(3)\n one = u32[] constant(1)\n zero = u32[] constant(0)
             factors = u32[{outer},{inner}] broadcast(three), dimensions={{}}
             positions = u32[{outer},{inner}] iota(), iota_dimension={term_axis}\n"
        );
        if !suffix.is_empty() {
            let split = self.ordered(lines.to_string(), format!("{},20", length / 20)).join(",");
            let order = if self.is_by_rows { "1,0,2" } else { "0,2,1" };
            for (name, ty) in [("x", ty.name()), ("factors", "u32"), ("positions", "u32")] {
                text += &format!(
                    " {name}_split = {ty}[{split}] reshape({name})
                      {name}{suffix} = transpose({name}_split), dimensions={{{order}}}\n"
                );
            }
        }
        let (shape, operands) = match self.reducer {
            Reducer::Variadic => (
                format!("({ty}{result}, u32{result}, u32{result})"),
                format!("x{suffix}, factors{suffix}, positions{suffix}, initial, one, zero"),
            ),
            _ => (format!("{ty}{result}"), format!("x{suffix}, initial")),
        };
        format!("{text} ROOT y = {shape} {opcode}({operands}), {attributes}, to_apply=reducer")
    }

    fn reducer_text(&self, zero: &str) -> String {
        let ty = self.ty;
        let pair = format!("a = {ty}[] parameter(0)\n b = {ty}[] parameter(1)");
        match self.reducer {
            Reducer::Add => format!("reducer {{\n {pair}\n ROOT sum = add(a, b)\n}}"),
            Reducer::Own => format!(
                "reducer {{\n {pair}\n zero = {zero}\n is_empty = compare(a, zero), direction=EQ
                 sum = add(a, b)\n ROOT result = select(is_empty, b, sum)\n}}"
            ),
            Reducer::Variadic => format!(
                "reducer {{\n a = {ty}[] parameter(0)\n m = u32[] parameter(1)\n h = u32[] parameter(2)
                 b = {ty}[] parameter(3)\n n = u32[] parameter(4)\n k = u32[] parameter(5)
                 sum = add(a, b)\n factor = multiply(m, n)\n shifted = multiply(h, n)
                 hash = add(shifted, k)\n ROOT all = tuple(sum, factor, hash)\n}}"
            ),
            Reducer::WithArrays => format!(
                "plus {{\n {pair}\n ROOT sum = add(a, b)\n}}
                 reducer {{\n {pair}\n zero = {zero}\n x = {ty}[1] reshape(a)\n y = {ty}[1] reshape(b)
                 both = concatenate(x, y), dimensions={{0}}
                 ROOT sum = reduce(both, zero), dimensions={{0}}, to_apply=plus\n}}"
            ),
        }
    }

    /// The array, and the pattern of its first line as the type has rounded it.
    fn argument(&self) -> (ArrayLiteral, Vec<Complex64>) {
        let pattern: Vec<_> = self.pattern.iter().map(|&x| Complex64::new(x, 3.0 * x)).collect();
        let rounded = converted(&converted(&complex_array(&pattern), self.ty), C128);
        let terms: Vec<Complex64> = rounded.as_slice().unwrap().to_vec();
        let scaled = (0..SCALES).flat_map(|line| terms.iter().map(move |term| term * scale(line)));
        let table = converted(&complex_array(&scaled.collect::<Vec<_>>()), self.ty);
        let (size, mut bytes) = (self.ty.byte_size(), Vec::new());
        for (line, position) in self.elements(self.length) {
            let entry = line % SCALES * terms.len() + position % terms.len();
            bytes.extend_from_slice(&table.bytes()[entry * size..][..size]);
        }
        let dims = self.ordered(self.lines, self.length);
        (ArrayLiteral::from_bytes(self.ty, &dims, &bytes).unwrap(), terms)
    }

    /// Each sum is a few products of a term and its count, which lose next to nothing in `f64`.
    fn expected(&self, terms: &[Complex64], dims: &[usize], spans: &[Span]) -> Vec<ArrayLiteral> {
        let total = |Span { line, positions }: &Span| {
            let below = |end: usize, phase: usize| end.saturating_sub(phase).div_ceil(terms.len());
            let count = |phase| below(positions.end, phase) - below(positions.start, phase);
            let parts = terms.iter().enumerate().map(|(phase, term)| term * count(phase) as f64);
            let sum = parts.sum::<Complex64>() * scale(*line);
            match self.form {
                Form::Reduce
                | Form::ReduceTwice
                | Form::Window
                | Form::Scan
                | Form::ReverseScan => sum + INITIAL,
                Form::BatchNorm => sum / self.length as f64,
                _ => sum * WEIGHT,
            }
        };
        let sums = converted(&complex_array(&spans.iter().map(total).collect::<Vec<_>>()), self.ty);
        let mut arrays = vec![ArrayLiteral::from_bytes(self.ty, dims, sums.bytes()).unwrap()];
        if self.reducer == Reducer::Variadic {
            let mut prefixes = vec![0u32];
            for position in 0..self.length {
                prefixes.push(prefixes[position].wrapping_mul(3).wrapping_add(position as u32));
            }
            let factor = |span: &Span| 3u32.wrapping_pow(span.positions.len() as u32);
            let hash = |span: &Span| {
                let before = prefixes[span.positions.start].wrapping_mul(factor(span));
                prefixes[span.positions.end].wrapping_sub(before)
            };
            let (factors, hashes): (Vec<u32>, Vec<u32>) =
                spans.iter().map(|span| (factor(span), hash(span))).unzip();
            arrays
                .extend([factors, hashes].map(|all| ArrayLiteral::from_slice(dims, &all).unwrap()));
        }
        arrays
    }

    fn tolerance(&self) -> f64 {
        let ulp = match self.ty {
            F32 | C64 => return F32_TOLERANCE,
            F64 | C128 => return F32_TOLERANCE * f64::EPSILON / f64::from(f32::EPSILON),
            F16 => 2f64.powi(-10),
            Bf16 => 2f64.powi(-7),
            _ => 2f64.powi(-2),
        };
        // A sum that cannot be widened rounds by half an ulp at each level of its tree.
        match self.reducer {
            Reducer::WithArrays => ulp * f64::from(self.length.ilog2() + 2) / 2.0,
            _ => ulp,
        }
    }
}

fn scale(line: usize) -> f64 {
    f64::from(1 << (line % SCALES))
}

fn complex_array(values: &[Complex64]) -> ArrayLiteral {
    ArrayLiteral::from_slice(&[values.len()], values).unwrap()
}

/// Converts a vector. A real type takes the real parts.
fn converted(vector: &ArrayLiteral, ty: ElementType) -> ArrayLiteral {
    let (from, count) = (vector.element_type(), vector.dims()[0]);
    let text = format!(
        "ENTRY main {{ x = {from}[{count}] parameter(0)\n ROOT y = {ty}[{count}] convert(x) }}"
    );
    let module = HloModule::parse(&text).unwrap();
    let result = HloRunner::new(interpreter()).execute(module, &[vector.clone().into()]).unwrap();
    result.leaves()[0].clone()
}
