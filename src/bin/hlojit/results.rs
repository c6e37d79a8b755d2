//! Printing and saving a result.

use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Seek, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use hlojit::{ArrayLiteral, Result, Signature, arrays};

use crate::terminal::{self, file_error, with_progress};

/// Where a result goes.
#[derive(Args)]
pub struct Destination {
    /// Save the result's arrays as arr_0, arr_1, ... instead of printing them
    #[arg(long, value_name = "RESULT.npz")]
    out: Option<PathBuf>,
}

impl Destination {
    /// Fails now, rather than after a long run of `module`.
    pub fn check(&self, module: &Path) -> Result<()> {
        let Some(path) = &self.out else { return Ok(()) };
        if path.extension().is_some_and(|ending| ending == "npy" || ending == "safetensors") {
            log::warn!("{} will be an .npz archive, whatever its name", path.display());
        }
        // The arguments may be replaced, as when the result is their next state.
        check_writable(path, [module])
    }

    /// `arrays` has one for each output of `signature`.
    pub fn deliver(&self, arrays: &[&ArrayLiteral], signature: &Signature) -> Result<()> {
        match &self.out {
            Some(path) => with_progress("saving the result", || {
                save(path, arrays).map_err(|error| file_error("write", path, &error))
            }),
            None => signature.outputs().iter().zip(arrays).try_for_each(|(output, array)| {
                terminal::print(format_args!("{}: {}\n{array}", output.name(), array.shape()))
            }),
        }
    }
}

/// Fails if `path` has no folder, is a folder, or is one of the files to keep.
pub fn check_writable<'a>(path: &Path, kept: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let refuse = |error: io::Error| Err(file_error("write", path, &error));
    let is_same = |real: PathBuf| {
        real.is_file()
            && kept.into_iter().any(|own| fs::canonicalize(own).is_ok_and(|own| own == real))
    };
    match fs::metadata(folder(path)) {
        Err(error) => refuse(error),
        Ok(parent) if !parent.is_dir() => refuse(io::ErrorKind::NotADirectory.into()),
        _ if path.is_dir() => refuse(io::ErrorKind::IsADirectory.into()),
        _ if fs::canonicalize(path).is_ok_and(is_same) => {
            refuse(io::Error::other("it is an input"))
        }
        _ => Ok(()),
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces a file atomically. A link is followed, and a pipe or a device is written to.
fn save(path: &Path, arrays: &[&ArrayLiteral]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        let mut archive = Cursor::new(Vec::new());
        write_archive(&mut archive, arrays)?;
        return fs::write(path, archive.into_inner());
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    // Unlike a private temporary file, this has the permissions of any new one.
    let create = |path: &Path| File::create_new(path);
    let file = tempfile::Builder::new().prefix(".hlojit").make_in(folder(&path), create)?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    write_archive(BufWriter::new(file.as_file()), arrays)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn write_archive(mut writer: impl Write + Seek, arrays: &[&ArrayLiteral]) -> io::Result<()> {
    arrays::write_npz(&mut writer, arrays).map_err(io::Error::other)?;
    writer.flush()
}
