//! SentencePiece's merging, which goes by the score of the merged piece and not by a list of pairs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// Which neighbours merge.
pub struct Pieces {
    /// The rank of two tokens' joint piece, lowest first and shared by equal scores, and that piece.
    merges: HashMap<(u32, u32), (usize, u32)>,
}

impl Pieces {
    /// `pieces` has the token and the score of each ordinary piece.
    pub fn new(pieces: &HashMap<&str, (u32, f64)>) -> Self {
        let mut scores: Vec<f64> = pieces.values().map(|&(_, score)| score).collect();
        scores.sort_by(|a, b| b.total_cmp(a));
        let mut merges = HashMap::new();
        for (text, &(token, score)) in pieces {
            let rank = scores.partition_point(|&other| other > score);
            for (left, right) in text.char_indices().map(|(index, _)| text.split_at(index)) {
                if let Some((left, right)) = pieces.get(left).and_then(|left| Some((left, pieces.get(right)?))) {
                    merges.insert((left.0, right.0), (rank, token));
                }
            }
        }
        Self { merges }
    }

    /// Merges the best pair, and of equals the first, until there is none.
    pub fn join(&self, characters: &[u32]) -> Vec<u32> {
        // A merged token stays in the first of its places, and leaves the others empty.
        let mut tokens: Vec<Option<u32>> = characters.iter().copied().map(Some).collect();
        let merge_at = |tokens: &[Option<u32>], left: usize| {
            let first = tokens[left]?;
            let right = (left + 1..tokens.len()).find(|&place| tokens[place].is_some())?;
            self.merges.get(&(first, tokens[right]?)).map(|&(rank, token)| Reverse((rank, left, right, token)))
        };
        let mut queue: BinaryHeap<_> = (0..tokens.len()).filter_map(|left| merge_at(&tokens, left)).collect();
        while let Some(merge @ Reverse((_, left, right, token))) = queue.pop() {
            if merge_at(&tokens, left) == Some(merge) {
                (tokens[left], tokens[right]) = (Some(token), None);
                let before = tokens[..left].iter().rposition(Option::is_some);
                queue.extend(before.into_iter().chain([left]).filter_map(|left| merge_at(&tokens, left)));
            }
        }
        tokens.into_iter().flatten().collect()
    }
}
