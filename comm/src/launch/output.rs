//! Passes a rank's output on, a whole labelled line at a time.

use std::io::{self, BufReader, Read, Write};

/// A longer line is broken, so that memory stays bounded.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Copies until either end closes. A carriage return ends a line too, so that a progress bar is not held back.
pub(super) fn forward(rank: Option<usize>, from: impl Read, mut to: impl Write) -> io::Result<()> {
    let label = rank.map(|rank| format!("[rank {rank}] ")).unwrap_or_default().into_bytes();
    let (mut line, mut after_return) = (label.clone(), false);
    let mut emit = |line: &mut Vec<u8>| {
        line.push(b'\n');
        let written = to.write_all(line);
        line.truncate(label.len());
        written
    };
    for byte in BufReader::new(from).bytes().map_while(Result::ok) {
        let ends = match byte {
            b'\n' => !after_return || line.len() > label.len(),
            b'\r' => line.len() > label.len(),
            _ => {
                line.push(byte);
                line.len() >= MAX_LINE_BYTES
            }
        };
        after_return = byte == b'\r' && ends;
        if ends {
            emit(&mut line)?;
        }
    }
    if line.len() > label.len() {
        emit(&mut line)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_line_gets_one_label() {
        let mut output = Vec::new();
        super::forward(Some(3), &b"a\r\n\r\n\r1%\r2%\n\nlast"[..], &mut output).unwrap();
        let expected = "[rank 3] a\n[rank 3] \n[rank 3] 1%\n[rank 3] 2%\n[rank 3] \n[rank 3] last\n";
        assert_eq!(String::from_utf8(output).unwrap(), expected);
    }
}
