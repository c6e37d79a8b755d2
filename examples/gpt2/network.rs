//! GPT-2 as an HLO module, made with the builder.

use hlojit::{
    ArrayShape, BinaryOp, Builder, Direction, ElementType, HloModule, IndexMapping, Result, Shape,
    UnaryOp, Value,
};

use crate::checkpoint::Config;

use ElementType::{F32, U8, U32};

/// The shape of one layer's keys or values, for a text of up to `capacity` tokens.
pub fn cache_shape(config: &Config, capacity: usize) -> ArrayShape {
    ArrayShape::new(F32, &[config.heads, capacity, config.width / config.heads])
}

/// A module that reads `rows` more tokens of a text.
///
/// It takes the tokens, the position of the first, the keys and the values of each layer, and then
/// the bytes of the weights, under their names in a checkpoint. It gives the keys and values, updated
/// in place if they are donated, and then the logits of the next token.
pub fn build(config: &Config, rows: usize, capacity: usize) -> Result<HloModule> {
    let builder = &Builder::new("gpt2");
    let tokens = builder.parameter("tokens", Shape::array(U32, &[rows]));
    let position = builder.parameter("position", Shape::scalar(U32));
    let mut caches = Vec::new();
    for number in 0..2 * config.layers {
        builder.alias(&[number], 2 + number, &[]);
        caches.push(builder.parameter(&format!("cache_{number}"), cache_shape(config, capacity)));
    }

    let network = Network { builder, config, rows, capacity, position };
    let (width, zero) = (config.width, builder.scalar(U32, 0.0));
    let embeddings = network.weight("wte.weight", &[config.vocabulary, width]);
    let by_row = IndexMapping {
        window_dims: &[1],
        collapsed_dims: &[0],
        indexed_dims: &[0],
        index_vector_dim: 1,
        ..IndexMapping::default()
    };
    let places = network.weight("wpe.weight", &[config.positions, width]);
    let mut x = embeddings.gather(tokens, by_row, &[1, width])
        + places.dynamic_slice(&[position, zero], &[rows, width]);

    for (layer, cache) in caches.as_chunks_mut().0.iter_mut().enumerate() {
        let name = |part: &str| format!("h.{layer}.{part}");
        let normal = network.layer_norm(&name("ln_1"), x, rows);
        let projected = network.linear(&name("attn.c_attn"), normal, width, 3 * width);
        let attended = network.attend(projected, cache);
        x = x + network.linear(&name("attn.c_proj"), attended, width, width);
        let normal = network.layer_norm(&name("ln_2"), x, rows);
        let hidden = gelu(network.linear(&name("mlp.c_fc"), normal, width, 4 * width));
        x = x + network.linear(&name("mlp.c_proj"), hidden, 4 * width, width);
    }

    let last = network.layer_norm("ln_f", x.slice(&[(rows - 1..rows, 1), (0..width, 1)]), 1);
    let logits = embeddings.dot(last.reshape(&[width]));
    builder.build(builder.tuple(&[&caches[..], &[logits]].concat()))
}

struct Network<'b> {
    builder: &'b Builder,
    config: &'b Config,
    rows: usize,
    capacity: usize,
    position: Value<'b>,
}

impl<'b> Network<'b> {
    fn weight(&self, name: &str, dims: &[usize]) -> Value<'b> {
        let bytes = Shape::array(U8, &[dims, &[size_of::<f32>()]].concat());
        self.builder.parameter(name, bytes).bitcast_convert(F32)
    }

    fn linear(&self, name: &str, x: Value<'b>, inputs: usize, outputs: usize) -> Value<'b> {
        let product = x.dot(self.weight(&format!("{name}.weight"), &[inputs, outputs]));
        let bias = self.weight(&format!("{name}.bias"), &[outputs]);
        product + bias.broadcast(&[self.rows, outputs], &[1])
    }

    fn layer_norm(&self, name: &str, x: Value<'b>, rows: usize) -> Value<'b> {
        let width = self.config.width;
        let dims = [rows, width];
        let mean = |x| self.fold_rows(x, &dims, BinaryOp::Add, 0.0) / width as f64;
        let centred = x - mean(x);
        let scale = (mean(centred * centred) + self.config.norm_epsilon).unary(UnaryOp::Rsqrt);
        let [gain, bias] = ["weight", "bias"]
            .map(|part| self.weight(&format!("{name}.{part}"), &[width]).broadcast(&dims, &[1]));
        centred * scale * gain + bias
    }

    /// Writes the new keys and values into `cache`, and lets each query see those up to its own.
    fn attend(&self, projected: Value<'b>, cache: &mut [Value<'b>; 2]) -> Value<'b> {
        let Self { builder, rows, capacity, position, .. } = *self;
        let Config { heads, width, .. } = *self.config;
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let columns = projected.slice(&[(0..rows, 1), (part * width..(part + 1) * width, 1)]);
            columns.reshape(&[rows, heads, width / heads]).transpose(&[1, 0, 2])
        });
        let start = [builder.scalar(U32, 0.0), position, builder.scalar(U32, 0.0)];
        let keys = cache[0].dynamic_update_slice(keys, &start);
        let values = cache[1].dynamic_update_slice(values, &start);
        *cache = [keys, values];

        let dims = [heads, rows, capacity];
        let scale = ((width / heads) as f64).sqrt().recip();
        let scores = queries.dot_general(keys, &[(2, 2)], &[(0, 0)], None) * scale;
        let [row, column] = [1, 2].map(|axis| builder.iota(ArrayShape::new(U32, &dims), axis));
        let is_visible = column.compare(Direction::Le, row + position.broadcast(&dims, &[]));
        let scores = is_visible.select(scores, scores.filled_with(f64::NEG_INFINITY));
        let top = self.fold_rows(scores, &dims, BinaryOp::Maximum, f64::NEG_INFINITY);
        let odds = (scores - top).unary(UnaryOp::Exp);
        let shares = odds / self.fold_rows(odds, &dims, BinaryOp::Add, 0.0);
        let mixed = shares.dot_general(values, &[(2, 1)], &[(0, 0)], None);
        mixed.transpose(&[1, 0, 2]).reshape(&[rows, width])
    }

    /// Reduces the last dimension, and repeats the result along it.
    fn fold_rows(&self, x: Value<'b>, dims: &[usize], op: BinaryOp, initial: f64) -> Value<'b> {
        let (last, reducer) = (dims.len() - 1, self.builder.binary_function(op, F32));
        let folded = x.reduce(self.builder.scalar(F32, initial), &[last], reducer);
        folded.broadcast(dims, &Vec::from_iter(0..last))
    }
}

fn gelu(x: Value<'_>) -> Value<'_> {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x);
    0.5 * x * (1.0 + inner.unary(UnaryOp::Tanh))
}
