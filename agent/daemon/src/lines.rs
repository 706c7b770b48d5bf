//! Lines of a stream, within a limit.

/// Cuts a stream into lines, keeping only the first `limit` bytes of each.
pub struct Lines {
    limit: usize,
    partial: Vec<u8>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            partial: Vec::new(),
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8], mut visit: impl FnMut(&[u8])) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let (line, rest) = chunk.split_at(end);
            if self.partial.is_empty() {
                visit(line.get(..self.limit).unwrap_or(line));
            } else {
                append_within(&mut self.partial, line, self.limit);
                visit(&std::mem::take(&mut self.partial));
            }
            chunk = rest.get(1..).unwrap_or_default();
        }
        append_within(&mut self.partial, chunk, self.limit);
    }

    /// The last line, which had no line end.
    pub fn finish(self) -> Vec<u8> {
        self.partial
    }
}

pub fn append_within(buffer: &mut Vec<u8>, more: &[u8], limit: usize) {
    buffer.extend_from_slice(
        more.get(..limit.saturating_sub(buffer.len()))
            .unwrap_or(more),
    );
}
