"""Operations that span the tasks: training, resuming, studies and model loading."""
