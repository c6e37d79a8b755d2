//! Sharded checkpoints, whose `model.safetensors.index.json` says which file holds each entry.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::storage::Storage;
use super::{NamedArray, tensors};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::END_OF_FILE;

/// Whether a file opens as a JSON object does.
pub(super) fn is_index(file: &[u8]) -> bool {
    let opening = encoding_rs::UTF_8.decode(&file[..file.len().min(256)]).0;
    opening.trim_start().starts_with('{') && !tensors::is_safetensors(file)
}

/// The entries that an index lists. `open` is given each shard's path from the index's folder.
pub(super) fn read(
    index: &[u8],
    open: impl Fn(&Path) -> Result<Arc<Storage>>,
) -> Result<Vec<NamedArray>> {
    let text = encoding_rs::UTF_8.decode(index).0;
    let index: Value = serde_json::from_str(text.trim_end_matches(char::from(END_OF_FILE)))
        .map_err(|error| Error::invalid_argument(format!("malformed JSON: {error}")))?;
    let Some(weight_map) = index["weight_map"].as_object() else {
        bail!("this JSON has no `weight_map`, so it is not the index of a sharded checkpoint")
    };
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, shard) in weight_map {
        let Some(shard) = shard.as_str() else { bail!("the shard of `{name}` is not a file name") };
        shards.entry(inside_folder(shard)?).or_default().insert(name.as_str());
    }
    let mut arrays = Vec::new();
    for (path, names) in shards {
        let entries = open(&path).and_then(|shard| read_shard(&shard, names));
        let in_shard = |error: Error| error.context(format_args!("the shard {}", path.display()));
        arrays.extend(entries.map_err(in_shard)?);
    }
    Ok(arrays)
}

/// An index may come from anyone, so it may name only files beside or below it. Those may be
/// links, as they are in Hugging Face's cache.
fn inside_folder(shard: &str) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for component in Path::new(shard).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            _ => bail!("the path of the shard {shard} leaves the index's folder"),
        }
    }
    Ok(path)
}

fn read_shard(shard: &Arc<Storage>, mut names: BTreeSet<&str>) -> Result<Vec<NamedArray>> {
    ensure!(tensors::is_safetensors(shard.bytes()), "this is not a .safetensors file");
    let mut arrays = tensors::read(shard)?;
    arrays.retain(|array| array.name().is_some_and(|name| names.remove(name)));
    match names.first() {
        Some(name) => bail!("it has no entry `{name}`, though the index says so"),
        None => Ok(arrays),
    }
}
