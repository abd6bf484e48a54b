function refuse_source(is_broken, file, cause)
%REFUSE_SOURCE Throw tensorpack:bad_source if any of IS_BROKEN is true of a file that is no .tpk.
    if any(is_broken)
        raise_error('bad_source', file, cause, 'Copy or export the file again.');
    end
end
