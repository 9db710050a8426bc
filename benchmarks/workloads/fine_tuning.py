"""An ordinary fine-tuning script: transformers' Trainer, with DataLoader workers that tokenize and pad the batches."""

import tempfile

from samples import REVIEWS
from torch.utils.data import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Reviews(Dataset):
    def __init__(self, reviews: list[tuple[str, int]], tokenizer: AutoTokenizer) -> None:
        self.reviews, self.tokenizer = reviews, tokenizer

    def __len__(self) -> int:
        return len(self.reviews)

    def __getitem__(self, index: int) -> dict[str, object]:
        text, label = self.reviews[index]
        return {**self.tokenizer(text), "label": label}


def main() -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=4,
            weight_decay=0.01,
            dataloader_num_workers=2,
            eval_strategy="epoch",
            logging_steps=1,
            report_to="none",
        )
        Trainer(
            model,
            arguments,
            train_dataset=Reviews(REVIEWS[:12], tokenizer),
            eval_dataset=Reviews(REVIEWS[12:], tokenizer),
            processing_class=tokenizer,
        ).train()


if __name__ == "__main__":
    main()
