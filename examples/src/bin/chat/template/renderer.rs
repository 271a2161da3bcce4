//! Renders a template within limits, in a child process.
//!
//! A template is a program from the model's file. The engine's own limit only counts steps, of which one can take
//! any time or memory, and which can overflow the stack.

use std::io::{self, Read, Write};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use minijinja::{Environment, ErrorKind};
use serde_json::Value;
use vulkhlo_examples::Result;

/// The argument that makes this program the child.
const CHILD: &str = "--render-template";

const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_MEMORY_MIB: u64 = 1024;

/// What a template may write beyond twice the conversation.
const MAX_ADDED_BYTES: usize = 1 << 20;

/// The child's exit codes. With the first, its output is a message.
const FAILED: i32 = 10;
const TIMED_OUT: i32 = 11;

pub fn render(source: &str, variables: &Value) -> Result<String> {
    let mut command = Command::new(env::current_exe()?);
    let mut child = command.arg(CHILD).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("its process has no pipes")?;
    // If the child does not read all of this, its status says why.
    let _ = input.write_all(&serde_json::to_vec(&(source, variables))?);
    drop(input);

    let (most, mut text) = (2 * variables.to_string().len() + MAX_ADDED_BYTES, Vec::new());
    output.take(most as u64 + 1).read_to_end(&mut text)?;
    match child.wait()?.code() {
        _ if text.len() > most => Err(format!("it writes more than {most} bytes").into()),
        Some(0) => Ok(String::from_utf8(text)?),
        Some(FAILED) => Err(String::from_utf8(text)?.into()),
        Some(TIMED_OUT) => Err(format!("it runs for more than {MAX_TIME:?}").into()),
        _ => Err(format!("it needs more than {MAX_MEMORY_MIB} MiB of memory, or nests too deeply").into()),
    }
}

/// If this process is the child, does its work and ends it.
pub fn serve_if_asked() {
    if env::args_os().nth(1).is_none_or(|first| first != CHILD) {
        return;
    }
    thread::spawn(|| {
        thread::sleep(MAX_TIME);
        process::exit(TIMED_OUT)
    });
    #[cfg(unix)]
    for (resource, limit) in [(rlimit::Resource::AS, MAX_MEMORY_MIB << 20), (rlimit::Resource::CORE, 0)] {
        // This fails where the limit is lower already, or the system has none.
        let _ = resource.set(limit, limit);
    }
    let (text, code) = render_input().map_or_else(|error| (error.to_string(), FAILED), |text| (text, 0));
    let written = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
    process::exit(if written.is_ok() { code } else { FAILED })
}

fn render_input() -> Result<String> {
    let (source, variables): (String, Value) = serde_json::from_reader(io::stdin().lock())?;
    // These are the settings and functions that the `transformers` package gives a template.
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    Ok(environment.render_str(&source, variables)?)
}
