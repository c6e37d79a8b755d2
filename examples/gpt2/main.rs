//! Continues a prompt with GPT-2, choosing the likeliest token at each step.
//!
//! `cargo run --release --example gpt2 -- "a prompt"`

mod checkpoint;
mod decoder;
mod network;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use hlojit::CompileOptions;

use checkpoint::Checkpoint;
use decoder::Decoder;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Continues a prompt with GPT-2
#[derive(Parser)]
struct Arguments {
    /// The text to continue
    prompt: String,
    /// A folder with config.json and model.safetensors [default: a download of openai-community/gpt2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// How many times to generate. Only the first time compiles
    #[arg(long, value_name = "N", default_value_t = 1)]
    runs: usize,
    /// Print a line of JSON with each run's tokens and times, in place of the text
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let folder = arguments.model.map_or_else(checkpoint::download, Ok)?;
    // SAFETY: nothing changes the file while this runs.
    let checkpoint = unsafe { Checkpoint::map(&folder) }?;
    let tokenizer = tiktoken_rs::r50k_base()?;
    let end_of_text = checkpoint.config.end_of_text;
    let mut prompt = tokenizer.encode_with_special_tokens(&arguments.prompt);
    if prompt.is_empty() {
        prompt.push(end_of_text);
    }
    let limit = usize::from(arguments.tokens);
    // The last token is chosen, but never fed.
    let mut decoder = Decoder::new(&checkpoint, prompt.len() + limit - 1, CompileOptions::new())?;

    let mut out = io::stdout().lock();
    let mut show = |bytes: &[u8]| match arguments.json {
        true => Ok(()),
        false => out.write_all(bytes).and_then(|()| out.flush()),
    };
    for _ in 0..arguments.runs {
        show(arguments.prompt.as_bytes())?;
        decoder.rewind();
        let (start, mut first_time) = (Instant::now(), Duration::ZERO);
        let mut tokens: Vec<u32> = Vec::new();
        while tokens.len() < limit && tokens.last() != Some(&end_of_text) {
            let news = tokens.last().map_or(&prompt[..], std::slice::from_ref);
            let token = likeliest(decoder.feed(news)?.as_slice(&[])?);
            if tokens.is_empty() {
                first_time = start.elapsed();
            }
            tokens.push(token);
            // A character may span tokens, so the terminal is given bytes.
            show(&tokenizer.decode_bytes(&[token])?)?;
        }
        let rate = (tokens.len() - 1) as f64 / (start.elapsed() - first_time).as_secs_f64();
        show(b"\n")?;
        if arguments.json {
            let record = serde_json::json!({
                "model": folder.to_string_lossy(),
                "prompt": prompt,
                "tokens": tokens,
                "first_token_seconds": first_time.as_secs_f64(),
                "tokens_per_second": rate,
            });
            println!("{record}");
        } else {
            eprintln!("[first token after {first_time:.0?}, then {rate:.1} tokens a second]");
        }
    }
    Ok(())
}

fn likeliest(logits: &[f32]) -> u32 {
    // `min_by` keeps the first of equals, as an argmax does.
    (0..).zip(logits).min_by(|a, b| b.1.total_cmp(a.1)).map_or(0, |(token, _)| token)
}
