//! Runs the network on a growing text, with a cache of keys and values that each step is donated.

use std::collections::HashMap;
use std::sync::Arc;

use hlojit::{
    ArrayLiteral, ArrayView, Backend, CompileOptions, Executable, ExecutionInput, InputInfo,
    RunOptions, ScopedShapedBuffer, ShapedBuffer,
};

use crate::checkpoint::{Checkpoint, Config};
use crate::{Result, network};

pub struct Decoder<'c> {
    checkpoint: &'c Checkpoint,
    backend: Backend,
    /// By the number of tokens that they read. Compiling is cheap, so a prompt is never padded.
    steps: HashMap<usize, Step<'c>>,
    pub cache: Vec<ScopedShapedBuffer>,
    capacity: usize,
    position: usize,
}

struct Step<'c> {
    executable: Arc<dyn Executable>,
    weights: Vec<ShapedBuffer<'c>>,
}

impl<'c> Decoder<'c> {
    /// A decoder for texts of up to `capacity` tokens.
    pub fn new(
        checkpoint: &'c Checkpoint,
        capacity: usize,
        options: CompileOptions,
    ) -> Result<Self> {
        let config @ Config { layers, positions, .. } = &checkpoint.config;
        if capacity > *positions {
            return Err(
                format!("the text needs {capacity} positions, of the model's {positions}").into()
            );
        }
        let (backend, shape) = (Backend::new(options), network::cache_shape(config, capacity));
        let zeros = ArrayLiteral::zeros(shape.element_type(), shape.dims())?.into();
        let shape = shape.into();
        let cache = (0..2 * layers).map(|_| backend.literal_to_buffer(&zeros, &shape, 0));
        let cache = cache.collect::<hlojit::Result<_>>()?;
        Ok(Self { checkpoint, backend, steps: HashMap::new(), cache, capacity, position: 0 })
    }

    /// Starts a new text. What the cache holds past the position is masked, so it can stay.
    pub fn rewind(&mut self) {
        self.position = 0;
    }

    /// Appends tokens to the text, and gives the logits of the next.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<ScopedShapedBuffer> {
        let rows = tokens.len();
        assert!(rows > 0 && self.position + rows <= self.capacity);
        if !self.steps.contains_key(&rows) {
            self.steps.insert(rows, self.compile(rows)?);
        }
        let Step { executable, weights } = &self.steps[&rows];

        let position = self.position as u32;
        let text = [ArrayView::vector(tokens), ArrayView::scalar(&position)];
        let text = text.map(|view| ShapedBuffer::from_view(&view, 0));
        let mut inputs: Vec<_> = text.iter().map(ExecutionInput::borrowed).collect();
        inputs.extend(self.cache.drain(..).map(ExecutionInput::donated));
        inputs.extend(weights.iter().map(ExecutionInput::borrowed));
        let output = executable.execute_with_donation(&RunOptions::new(), &mut inputs)?;

        self.position += rows;
        self.cache = output.into_result().into_elements()?;
        Ok(self.cache.pop().expect("the logits come last"))
    }

    fn compile(&self, rows: usize) -> Result<Step<'c>> {
        let module = network::build(&self.checkpoint.config, rows, self.capacity)?;
        let executable = self.backend.compile(module)?;
        let map = |input: &InputInfo| {
            Ok(ShapedBuffer::from_view(&self.checkpoint.bytes_of(input.name())?, 0))
        };
        let inputs = &executable.signature().inputs()[2 + self.cache.len()..];
        let weights = inputs.iter().map(map).collect::<Result<_>>()?;
        Ok(Step { executable, weights })
    }
}
