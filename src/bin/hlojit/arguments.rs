//! From the array files of the command line to a module's arguments.

use std::path::PathBuf;

use clap::Args;
use hlojit::arrays::{self, NamedArray};
use hlojit::{
    ArrayLiteral, ArrayView, Backend, ExecutionInput, Result, ScopedShapedBuffer, Shape,
    ShapedBuffer, Signature,
};

/// A module and its data.
#[derive(Args)]
pub struct Files {
    /// The module, in any of the forms that hlojit reads
    pub module: PathBuf,
    /// The arguments: .npy, .npz and .safetensors files. Named arrays bind by name, the rest in order
    arrays: Vec<PathBuf>,
    /// Make up the arguments that no file gives
    #[arg(long, value_name = "SEED", num_args = 0..=1, default_missing_value = "0")]
    random: Option<u64>,
}

/// An array for each input of a signature.
pub struct Arguments {
    sources: Vec<Source>,
}

enum Source {
    File(NamedArray),
    Random(ArrayLiteral),
}

impl Files {
    /// Every array of every file, in order.
    pub fn read_arrays(&self) -> Result<Vec<NamedArray>> {
        let mut all = Vec::new();
        for path in &self.arrays {
            // SAFETY: the command changes no file in place, and like other tools that map their
            // input, it relies on its user not to while it runs.
            let mut arrays = unsafe { arrays::map(path) }?;
            arrays.sort_by_key(|array| array.name()?.strip_prefix("arr_")?.parse::<usize>().ok());
            all.append(&mut arrays);
        }
        Ok(all)
    }

    /// Gives each input its array.
    pub fn bind(&self, arrays: &[NamedArray], signature: &Signature) -> Result<Arguments> {
        let names: Vec<_> = arrays.iter().map(NamedArray::name).collect();
        let matched = match self.random {
            Some(_) => signature.match_names(&names)?,
            None => signature.match_all_names(&names)?,
        };
        if matched.ignored_names {
            log::warn!("no array's name matches a parameter's, so the arrays are taken in order");
        }
        let unused: Vec<_> =
            matched.unused.iter().filter_map(|&position| names[position]).collect();
        if !unused.is_empty() {
            log::warn!("no parameter takes {}", unused.join(", "));
        }

        let mut sources = Vec::new();
        for (number, (input, source)) in signature.inputs().iter().zip(matched.sources).enumerate()
        {
            sources.push(if let Some(position) = source {
                signature.view_as_input(number, &arrays[position])?;
                Source::File(arrays[position].clone())
            } else {
                let seed = self.random.unwrap_or(0).rotate_left(32) ^ number as u64;
                let shape = input.shape();
                Source::Random(ArrayLiteral::random(shape.element_type(), shape.dims(), seed)?)
            });
        }
        Ok(Arguments { sources })
    }
}

impl Arguments {
    /// A buffer of its own for each parameter.
    pub fn to_buffers(
        &self,
        signature: &Signature,
        backend: &Backend,
    ) -> Result<Vec<ScopedShapedBuffer>> {
        let parameters = self.by_parameter(signature)?.into_iter();
        parameters.map(|(shape, arrays)| backend.arrays_to_buffer(&arrays, shape, 0)).collect()
    }

    /// Borrows each array that can be used where it lies, and donates a copy of anything else.
    pub fn to_inputs(
        &self,
        signature: &Signature,
        backend: &Backend,
    ) -> Result<Vec<ExecutionInput<'_>>> {
        let mut is_consumed = vec![false; signature.parameter_shapes().len()];
        for input in signature.inputs() {
            is_consumed[input.parameter()] |=
                input.must_alias() || input.aliased_output().is_some();
        }
        let parameters = self.by_parameter(signature)?.into_iter().zip(is_consumed);
        let inputs = parameters.map(|((shape, arrays), is_consumed)| match shape.as_array() {
            Some(shape) if shape == arrays[0].shape() && !is_consumed => {
                Ok(ExecutionInput::borrowed(&ShapedBuffer::from_view(&arrays[0], 0)))
            }
            _ => backend.arrays_to_buffer(&arrays, shape, 0).map(ExecutionInput::donated),
        });
        inputs.collect()
    }

    fn by_parameter<'s>(
        &self,
        signature: &'s Signature,
    ) -> Result<Vec<(&'s Shape, Vec<ArrayView<'_>>)>> {
        let shapes = signature.parameter_shapes().iter();
        let mut parameters: Vec<_> = shapes.map(|shape| (shape, Vec::new())).collect();
        for (number, (input, source)) in signature.inputs().iter().zip(&self.sources).enumerate() {
            parameters[input.parameter()].1.push(match source {
                Source::File(array) => signature.view_as_input(number, array)?,
                Source::Random(array) => array.into(),
            });
        }
        Ok(parameters)
    }
}
