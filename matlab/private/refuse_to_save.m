function refuse_to_save(place, fault, advice)
%REFUSE_TO_SAVE Throw tensorpack:cannot_represent for a part of the value that is being saved.
%   REFUSE_TO_SAVE(PLACE, FAULT, ADVICE) takes a PLACE from PLACES_OF_ITEMS.
%   FAULT starts with a verb.
    raise_error('cannot_represent', place.file, [printable(place.path) ' ' fault], advice);
end
