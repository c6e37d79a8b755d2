//! Files that the command writes: whole, or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Seek, Write};
use std::path::{Path, PathBuf};

use hlojit::Result;
use tempfile::NamedTempFile;

use crate::signals;
use crate::terminal::file_error;

pub trait Output: Write + Seek {}

impl<T: Write + Seek> Output for T {}

/// Fails if [`save`] could not start on `path`, or would replace one of the files to keep.
pub fn check_writable<'a>(path: &Path, kept: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let real = real_path(path);
    let is_kept = |own: &Path| fs::canonicalize(own).is_ok_and(|own| own == real);
    let outcome = match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() => Ok(()),
        Ok(_) if kept.into_iter().any(is_kept) => Err(io::Error::other("it is an input")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ if path.to_string_lossy().ends_with(std::path::is_separator) => {
            Err(io::ErrorKind::IsADirectory.into())
        }
        // Permissions do not tell of a read-only file system or of a quota. Only trying does.
        _ => temporary_beside(&real).map(drop),
    };
    outcome.map_err(|error| file_error("write", path, &error))
}

/// Replaces a file atomically. A link is followed, and a pipe or a device is written to.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Output) -> io::Result<()>) -> Result<()> {
    let outcome = match fs::metadata(path).ok() {
        Some(existing) if !existing.is_file() => {
            let mut contents = Cursor::new(Vec::new());
            write(&mut contents).and_then(|()| fs::write(path, contents.into_inner()))
        }
        existing => replace(&real_path(path), existing, write),
    };
    outcome.map_err(|error| file_error("write", path, &error))
}

fn replace(
    path: &Path,
    existing: Option<fs::Metadata>,
    write: impl FnOnce(&mut dyn Output) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = temporary_beside(path)?;
    let file = temporary.as_file();
    if let Some(existing) = &existing {
        file.set_permissions(existing.permissions())?;
    }
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    if existing.is_some() {
        // Some file systems report a full disk only now, and the old file must outlast that.
        file.sync_data()?;
    }
    // Unlike `persist`, this replaces a file that another program has open on Windows.
    fs::rename(temporary.into_temp_path(), path)
}

fn real_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// An empty file that is removed when it is dropped, or when a signal ends the process.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    tempfile::Builder::new().prefix(".hlojit").make_in(folder.unwrap_or(Path::new(".")), |path| {
        signals::remove_on_termination(path);
        // Unlike a private temporary file, this has the permissions of any new one.
        File::create_new(path)
    })
}
