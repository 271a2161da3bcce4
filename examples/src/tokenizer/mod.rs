//! Text to tokens and back, with a model's `tokenizer.json` or with the vocabulary in its GGUF file.

mod gguf;
mod sentencepiece;

use std::char::REPLACEMENT_CHARACTER;

use tokenizers::NormalizerWrapper;
use tokenizers::normalizers::{Replace, Sequence};

use crate::Result;

/// A noncharacter, which keeps the text around it from being read as a special token, and is then dropped.
const BREAK: &str = "\u{fdd0}";

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The token that every text starts with, if there is one.
    pub start: Option<u32>,
    /// Joins the characters that `inner` gives, for a SentencePiece vocabulary.
    pieces: Option<sentencepiece::Pieces>,
}

impl Tokenizer {
    pub fn new(mut inner: tokenizers::Tokenizer) -> Result<Self> {
        let steps = [NormalizerWrapper::from(Replace::new(BREAK, "")?)].into_iter();
        let steps = steps.chain(inner.get_normalizer().cloned()).collect();
        inner.with_normalizer(Some(Sequence::new(steps)));
        Ok(Self { inner, start: None, pieces: None })
    }

    /// The tokens of a text, in which special tokens may be spelled out.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = self.inner.encode_fast(text, false)?.get_ids().to_vec();
        if let Some(pieces) = &self.pieces {
            tokens = pieces.join(&tokens);
        }
        if let Some(start) = self.start.filter(|start| tokens.first() != Some(start)) {
            tokens.insert(0, start);
        }
        Ok(tokens)
    }

    /// The same text, so written that [`encode`](Self::encode) finds no special token in it. A message that mentions the
    /// end of a turn then does not end it.
    pub fn quote(&self, text: &str) -> String {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().values();
        added.filter(|token| token.special).fold(text.into(), |text: String, token| {
            match token.content.char_indices().nth(1) {
                Some((second, _)) => {
                    text.replace(&token.content, &[&token.content[..second], &token.content[second..]].join(BREAK))
                }
                None => text,
            }
        })
    }

    /// The token with this spelling in the vocabulary.
    pub fn find(&self, spelling: &str) -> Option<u32> {
        self.inner.token_to_id(spelling)
    }

    /// A token's spelling in the vocabulary.
    pub fn spelling(&self, token: u32) -> Option<String> {
        self.inner.id_to_token(token)
    }

    /// Takes tokens one by one, and gives their text as soon as it is whole characters. Special tokens have none.
    pub fn stream(&self) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.inner.decode_stream(true);
        move |token| {
            // Bytes that turn out not to be UTF-8 spoil what the stream has already given, so it starts again.
            let text = stream.step(token).or_else(|_| {
                stream = self.inner.decode_stream(true);
                stream.step(token).map(|text| Some(format!("{REPLACEMENT_CHARACTER}{}", text.unwrap_or_default())))
            });
            Ok(text?.unwrap_or_default())
        }
    }
}
