//! The files that a person names: plain or gzipped, in folders, or on standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP: u8 = 0x1f;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {}", name(.0), .1)]
pub struct InputError(pub PathBuf, pub io::Error);

pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Each folder stands for the wanted files in and below it, but for hidden ones.
pub fn expand(paths: &[PathBuf], is_wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>, InputError> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path
            .read_dir()
            .and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut within = Vec::new();
        for entry in entries.map_err(|error| InputError(path.clone(), error))? {
            // A link to a folder could lead in a circle.
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if !is_hidden && (is_folder || entry.path().is_file() && is_wanted(&entry.path())) {
                within.push(entry.path());
            }
        }
        within.sort_unstable();
        files.extend(expand(&within, is_wanted)?);
    }
    Ok(files)
}

/// Its text as UTF-8.
pub fn open(path: &Path) -> io::Result<impl Read + use<>> {
    let source: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut source = BufReader::new(source);
    let unpacked: Box<dyn Read> = match source.fill_buf()?.first() {
        Some(&GZIP) => Box::new(MultiGzDecoder::new(source)),
        _ => Box::new(source),
    };
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(unpacked))
}

pub fn chunks(mut text: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        match text.read(&mut chunk)? {
            0 => return Ok(()),
            size => visit(chunk.get(..size).unwrap_or_default()),
        }
    }
}
