//! Rewrites the generated files.

use lab::tools::{repository, write};

fn main() {
    for (path, contents) in lab::generated::files() {
        write(repository().join(path), contents);
    }
}
