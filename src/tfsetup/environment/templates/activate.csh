# Written by tfsetup from manifest.json. Change it with `tfsetup config`.
set _tfsetup_undo = $@@root@@:q/tfsetup/deactivate.csh
source $_tfsetup_undo:q
@@each variable
if (! $?@@name@@ && ! $?@@guard@@) then
    setenv @@name@@ @@value@@
    setenv TFSETUP_SET_@@name@@ $@@name@@:q
endif
@@end
@@each watch
# Another venv's script replaces `deactivate` without calling it. But every such script ends with `rehash`.
set _tfsetup_venv = ""
if ($?VIRTUAL_ENV) set _tfsetup_venv = $VIRTUAL_ENV:q
alias rehash 'test "x`printenv VIRTUAL_ENV`" = x$_tfsetup_venv:q || source $_tfsetup_undo:q; ""rehash'
@@end
