//! The tokenizer in a GGUF file's metadata: byte-level BPE, or SentencePiece.

use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip};
use tokenizers::models::bpe::{BPE, BpeBuilder, Vocab};
use tokenizers::normalizers::{self, Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior};
use vulkhlo::gguf::{GgufFile, Value};

use super::Tokenizer;
use super::sentencepiece::Pieces;
use crate::Result;
use crate::metadata::Metadata;

/// The kinds in `tokenizer.ggml.token_type`.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

/// How SentencePiece writes a space.
const SPACE: &str = "▁";

const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

impl Tokenizer {
    pub fn from_gguf(file: &GgufFile) -> Result<Self> {
        let metadata = Metadata::new(file, "tokenizer.ggml");
        let tokens = metadata.list("tokens", Value::as_str)?;
        let kinds = metadata.list("token_type", Value::as_u64)?;
        if kinds.len() != tokens.len() {
            return Err("tokenizer.ggml.tokens and token_type differ in length".into());
        }
        let vocabulary: Vocab = tokens.iter().map(|&token| token.to_owned()).zip(0..).collect();
        let (mut tokenizer, has_start) = match metadata.required("model", Value::as_str)? {
            "gpt2" => byte_level(&metadata, vocabulary)?,
            "llama" => (sentencepiece(&metadata, vocabulary, &tokens, &kinds)?, true),
            other => return Err(format!("the tokenizer {other:?} is not supported: only gpt2 and llama are").into()),
        };
        let added = tokens.iter().zip(kinds).filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
        let added = added.map(|(&token, kind)| AddedToken::from(token, kind != USER_DEFINED).normalized(false));
        tokenizer.inner.add_tokens(&added.collect::<Vec<_>>());
        if metadata.optional("add_bos_token", Value::as_bool)?.unwrap_or(has_start) {
            tokenizer.start = Some(metadata.required("bos_token_id", crate::metadata::token)?);
        }
        Ok(tokenizer)
    }
}

/// The tokenizer, and whether its texts start with a token unless the file says otherwise.
fn byte_level(metadata: &Metadata, vocabulary: Vocab) -> Result<(Tokenizer, bool)> {
    let words = |digits: &str| {
        format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}")
            + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    };
    let (patterns, is_llama_3) = match metadata.required("pre", Value::as_str)? {
        "llama-bpe" | "llama3" | "llama-v3" | "falcon3" => (vec![words(r"\p{N}{1,3}")], true),
        "qwen2" | "deepseek-r1-qwen" => (vec![words(r"\p{N}")], false),
        "smollm" => (vec![r"\p{N}".into(), GPT2_WORDS.into()], false),
        "gpt-2" => (vec![GPT2_WORDS.into()], false),
        other => {
            let known = "those of Llama 3, Qwen, SmolLM and GPT-2";
            return Err(format!("the pre-tokenizer {other:?} is not supported: only {known} are").into());
        }
    };
    let split = |pattern| Ok(Split::new(SplitPattern::Regex(pattern), SplitDelimiterBehavior::Isolated, false)?.into());
    let bytes = ByteLevel::new(false, false, false);
    let steps = patterns.into_iter().map(split).chain([Ok(bytes.into())]).collect::<Result<_>>()?;

    let merges = metadata.list("merges", |merge| merge.as_str()?.split_once(' '))?;
    let merges = merges.into_iter().map(|(left, right)| (left.into(), right.into())).collect();
    // Llama 3 takes a word that is a token whole, whatever the merges would make of it.
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(is_llama_3);
    let mut inner = build(model)?;
    inner.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(bytes));
    Ok((Tokenizer::new(inner)?, is_llama_3))
}

fn sentencepiece(metadata: &Metadata, vocabulary: Vocab, tokens: &[&str], kinds: &[u64]) -> Result<Tokenizer> {
    let has_prefix = metadata.optional("add_space_prefix", Value::as_bool)?.unwrap_or(true);
    let prefix = has_prefix.then(|| Prepend::new(SPACE.into()).into());
    let spaces = normalizers::Sequence::new(prefix.into_iter().chain([Replace::new(" ", SPACE)?.into()]).collect());
    let unspell = vec![
        Replace::new(SPACE, " ")?.into(),
        ByteFallback::new().into(),
        Fuse::new().into(),
        Strip::new(' ', has_prefix.into(), 0).into(),
    ];
    // With no merges, it gives characters, or their bytes.
    let mut inner = build(BPE::builder().vocab_and_merges(vocabulary, Vec::new()).byte_fallback(true))?;
    inner.with_normalizer(Some(spaces)).with_decoder(Some(decoders::sequence::Sequence::new(unspell)));

    let scored = tokens.iter().copied().zip((0..).zip(metadata.list("scores", Value::as_f64)?));
    let ordinary = scored.zip(kinds).filter(|(_, kind)| **kind == NORMAL).map(|(piece, _)| piece);
    Ok(Tokenizer { pieces: Some(Pieces::new(&ordinary.collect())), ..Tokenizer::new(inner)? })
}

fn build(model: BpeBuilder) -> Result<tokenizers::Tokenizer> {
    Ok(tokenizers::Tokenizer::new(model.build().map_err(|error| format!("the tokenizer's merges: {error}"))?))
}
