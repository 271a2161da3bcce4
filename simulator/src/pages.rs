//! Arrays of which only what is written takes memory.

const PAGE: usize = 4096;

#[derive(Clone)]
pub struct Pages<T> {
    length: usize,
    pages: Vec<Option<Box<[T]>>>,
}

impl<T> Pages<T> {
    pub fn new(length: usize) -> Self {
        Self { length, pages: std::iter::repeat_with(|| None).take(length.div_ceil(PAGE)).collect() }
    }

    /// The element, unless nothing on its page was written.
    pub fn get(&self, at: usize) -> Option<&T> {
        self.pages[at / PAGE].as_ref().map(|page| &page[at % PAGE])
    }

    /// The element. If its page is new, that is filled from `initial`.
    pub fn get_mut(&mut self, at: usize, initial: impl Fn(usize) -> T) -> &mut T {
        let first = at - at % PAGE;
        let fill = || (first..self.length.min(first + PAGE)).map(initial).collect();
        &mut self.pages[at / PAGE].get_or_insert_with(fill)[at % PAGE]
    }
}
