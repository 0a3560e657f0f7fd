# Written by tfsetup from manifest.json.
@@each known
if ($?TFSETUP_SET_@@name@@ && $?@@name@@) then
    if (x$@@name@@:q == x$TFSETUP_SET_@@name@@:q) unsetenv @@name@@
endif
unsetenv TFSETUP_SET_@@name@@
@@end
if ($?_tfsetup_venv) unalias rehash
