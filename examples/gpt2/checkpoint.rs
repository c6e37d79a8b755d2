//! A model's folder: its sizes, and its weights mapped from their file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use hlojit::ArrayView;
use memmap2::Mmap;
use safetensors::tensor::{Dtype, Metadata, SafeTensors};

use crate::Result;

const HUB_FOLDER: &str = "https://huggingface.co/openai-community/gpt2/resolve/main";
pub const CONFIG_FILE: &str = "config.json";
pub const WEIGHTS_FILE: &str = "model.safetensors";

/// Fetches the files that the user's cache lacks, and returns their folder.
pub fn download() -> Result<PathBuf> {
    let home = std::env::home_dir().ok_or("there is no home folder; name a model with --model")?;
    let folder = home.join(".cache/hlojit/gpt2");
    fs::create_dir_all(&folder)?;
    for name in [CONFIG_FILE, WEIGHTS_FILE].into_iter().filter(|name| !folder.join(name).exists()) {
        let (url, partial) = (format!("{HUB_FOLDER}/{name}"), folder.join(format!("{name}.part")));
        eprintln!("downloading {url} into {}", folder.display());
        let status = Command::new("curl")
            .args(["--fail", "--location", "--progress-bar", &url, "--output"])
            .arg(&partial)
            .status()
            .map_err(|error| format!("cannot run curl ({error}); name a model with --model"))?;
        if !status.success() {
            return Err(format!("cannot download {url}; name a model with --model").into());
        }
        fs::rename(partial, folder.join(name))?;
    }
    Ok(folder)
}

pub struct Config {
    pub layers: usize,
    pub heads: usize,
    pub width: usize,
    pub vocabulary: usize,
    /// The longest text, in tokens.
    pub positions: usize,
    pub norm_epsilon: f64,
    pub end_of_text: u32,
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
        if json["model_type"] != "gpt2" || json["activation_function"] != "gelu_new" {
            return Err("this is not a GPT-2 with the activation `gelu_new`".into());
        }
        let count = |key: &str| {
            let number = json[key].as_u64().and_then(|number| u32::try_from(number).ok());
            number.filter(|&number| number > 0).ok_or(format!("`{key}` is not a positive integer"))
        };
        Ok(Self {
            layers: count("n_layer")? as usize,
            heads: count("n_head")? as usize,
            width: count("n_embd")? as usize,
            vocabulary: count("vocab_size")? as usize,
            positions: count("n_positions")? as usize,
            norm_epsilon: json["layer_norm_epsilon"].as_f64().unwrap_or(1e-5),
            end_of_text: count("eos_token_id")?,
        })
    }
}

pub struct Checkpoint {
    pub config: Config,
    file: Mmap,
    index: Metadata,
    data_start: usize,
}

impl Checkpoint {
    /// # Safety
    /// Nothing may change the file of weights while the checkpoint is alive.
    pub unsafe fn map(folder: &Path) -> Result<Self> {
        let in_file = |name: &str, error: &dyn std::fmt::Display| {
            format!("{}: {error}", folder.join(name).display())
        };
        let config =
            Config::read(&folder.join(CONFIG_FILE)).map_err(|e| in_file(CONFIG_FILE, &e))?;
        let file = File::open(folder.join(WEIGHTS_FILE))
            // SAFETY: the caller keeps the file unchanged.
            .and_then(|file| unsafe { Mmap::map(&file) })
            .map_err(|error| in_file(WEIGHTS_FILE, &error))?;
        let (header_length, index) =
            SafeTensors::read_metadata(&file).map_err(|error| in_file(WEIGHTS_FILE, &error))?;
        Ok(Self { config, file, index, data_start: size_of::<u64>() + header_length })
    }

    /// The bytes of an `f32` tensor where they lie in the file, with a last dimension of 4.
    ///
    /// The published file has its data at an odd offset. `hlojit::arrays::map` would copy it to
    /// align the floats, but a module can take bytes and reinterpret them at no cost.
    pub fn bytes_of(&self, name: &str) -> Result<ArrayView<'_>> {
        let info = (self.index.info(name))
            .or_else(|| self.index.info(&format!("transformer.{name}")))
            .filter(|info| info.dtype == Dtype::F32)
            .ok_or_else(|| format!("{WEIGHTS_FILE} has no f32 tensor `{name}`"))?;
        let (start, end) = info.data_offsets;
        let dims = [&info.shape[..], &[size_of::<f32>()]].concat();
        Ok(ArrayView::new(&dims, &self.file[self.data_start..][start..end])?)
    }
}
